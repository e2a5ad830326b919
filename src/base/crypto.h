#pragma once

#include <string>
#include <string_view>

// What is taken from OpenSSL.
namespace tensorferry {

std::string base64(std::string_view bytes);
// Nothing if `text` is not base64.
std::string from_base64(const std::string& text);
// In hexadecimal.
std::string sha256(std::string_view bytes);
// Nothing if `pem` is no private key.
std::string sign_rs256(std::string_view text, std::string_view pem);

}  // namespace tensorferry
