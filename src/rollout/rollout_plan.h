#pragma once

#include "rollout/options.h"
#include "rollout/shard_stack.h"

namespace tensorferry {

// From a trainer's tensors to a sampler's. Outputs that read the same source are neighbours, unless
// they are in layer order.
struct RolloutPlan {
  Plan plan;                       // Tiles are not yet chosen.
  std::vector<ShardStack> stacks;  // What each output was arranged from.
  std::string source_text;
};

// Needs names, shapes and dtypes alone: the tensors may have no storage, and a checkpoint without
// an encoding is taken to be on no disk. Refuses all bad input.
RolloutPlan plan_rollout(Checkpoint source, const RolloutOptions& options, Notes& notes);

// Opens the weights alone.
Checkpoint open_rollout_source(const Path& path, Notes& notes);

}  // namespace tensorferry
