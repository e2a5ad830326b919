#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tensorferry {

using Tokens = std::vector<int64_t>;

// "1,2,3". `setting` names the option in errors.
Tokens parse_tokens(const std::string& text, const std::string& setting);
std::string format_tokens(const Tokens& tokens);

}  // namespace tensorferry
