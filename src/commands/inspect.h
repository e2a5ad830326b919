#pragma once

#include "commands/arguments.h"
#include "inspect/inspection.h"

namespace tensorferry {

Inspection run_inspection(const CheckpointArguments& arguments, Notes& notes);

}  // namespace tensorferry
