#pragma once

#include "cli/command.h"

namespace tensorferry {

// `all` gives the commands to complete, this one among them.
Command completion_command(std::vector<Command> (*all)());

}  // namespace tensorferry
