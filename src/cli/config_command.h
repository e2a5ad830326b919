#pragma once

#include "cli/command.h"

namespace tensorferry {

Command config_command();

}  // namespace tensorferry
