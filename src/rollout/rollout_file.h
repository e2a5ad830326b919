#pragma once

#include "base/resources.h"
#include "formats/checkpoint.h"
#include "plan/plan.h"

namespace tensorferry {

// Writes one file if `destination` ends in .safetensors, and else a folder of them. It is whole or
// absent. An interrupted run is resumed only with the same `settings`.
void write_rollout(Plan plan, const Checkpoint& source, const std::string& settings,
                   const Path& destination, bool force, const Resources& resources, Notes& notes);

// Tiles for a run that reads a checkpoint within this budget.
Plan tiled_within(Plan plan, int64_t memory);

}  // namespace tensorferry
