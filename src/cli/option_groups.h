#pragma once

#include <string>

namespace tensorferry {

// The heading under which --help lists an option. It is the same in every command.
std::string group_of(const std::string& option);

}  // namespace tensorferry
