#pragma once

#include <string>

namespace tensorferry {

// The heading under which --help lists a command, or an option of any command.
std::string group_of(const std::string& name);

}  // namespace tensorferry
