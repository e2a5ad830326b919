#pragma once

#include "lora/update.h"
#include "rollout/aliases.h"
#include "rollout/options.h"

namespace tensorferry {

// This folder rearranges a trainer's weights as a sampler holds them, for RL. It finds the model of
// a source that may be partial, and then plans one of three layouts for a number of shards. The
// plan runs on a checkpoint or on arrays in memory.

// A trainer's weights, or some of them, and the model that they belong to.
struct RolloutSource {
  WeightTree tree;  // Some of its tensors may be aliases.
  Model model;
  Aliases aliases;
  // Where the tree is not MaxText's: each weight with its place there, and the weights that make up
  // each of MaxText's tensors.
  std::map<WeightKey, Weight> stored;
  std::map<std::string, std::vector<WeightKey>> fused_with;

  // Where the tree has it, or would.
  WeightLocation location_of(const Weight& weight) const;
  // Null if the source lacks it.
  const Tensor* tensor_of(const Weight& weight) const {
    return tree.find(location_of(weight).name);
  }
};

// False for optimizer state, caches, RNG state and intermediates.
bool is_rollout_weight(const std::string& stored_name);

// Refuses a tensor that the model does not have, or that is stacked to another depth. Sizes that
// the user did not state come from the shapes.
RolloutSource identify_source(Checkpoint checkpoint, const RolloutOptions& options, Notes& notes);

// Whether this axis of a scanned weight counts layers, given the same weight unscanned.
bool is_layer_axis(const Dim& dim, const Weight& unscanned);

// The same model with one tensor for each layer.
Model unscanned(Model model);

}  // namespace tensorferry
