#pragma once

#include <string>
#include <string_view>

namespace tensorferry {

// A text file's content as UTF-8 with no byte-order mark. UTF-16 is known by its mark.
std::string to_utf8(std::string_view bytes, std::string_view origin);

}  // namespace tensorferry
