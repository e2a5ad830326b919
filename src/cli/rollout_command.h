#pragma once

#include "cli/command.h"

namespace tensorferry {

Command rollout_command();

}  // namespace tensorferry
