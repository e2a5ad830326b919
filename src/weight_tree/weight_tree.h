#pragma once

#include <map>
#include <string>

#include "formats/checkpoint.h"
#include "model/weights.h"

namespace tensorferry {

// A checkpoint's weights under the names that families use, however its writer nested them.
struct WeightTree {
  Checkpoint checkpoint;  // Its tensors have moved to `tensors`.
  Side side = Side::kHf;
  std::string layout;  // "Linen", "NNX-SFT", "NNX-RL", "train state" or "Hugging Face".
  std::map<std::string, Tensor> tensors;
  std::map<std::string, Tensor> vision;  // A vision or audio tower, which is not among `tensors`.
  // Nor is what Hugging Face files hold for prediction and MaxText has no place for: Qwen's whole
  // module, and DeepSeek's copies of the embedding and the head.
  std::map<std::string, Tensor> hf_only_mtp;
  Strings wrappers;  // What was dropped from the stored names, such as "_orig_mod.".

  const Tensor* find(const std::string& name) const;
  // As the checkpoint spells it, or would.
  std::string stored_name(const std::string& name) const;
};

// False for optimizer and RNG state, DiLoCo's replicas, FP8 training's statistics, step counters
// and old rotary buffers.
bool is_weight(const std::string& stored_name);

bool is_tower(const std::string& name);

// Opens the weights alone.
WeightTree open_weights(const Path& path, Notes& notes);
// Takes the weights of a checkpoint that is already open. Refuses Tunix's own models.
WeightTree weight_tree(Checkpoint checkpoint);

struct Mismatches {
  Strings missing;
  Strings extra;
  Strings misshapen;

  size_t count() const { return missing.size() + extra.size() + misshapen.size(); }
};

// The parameters, and the state as well if the tree has any of it.
Blueprint expected_in(const WeightTree& tree, const std::vector<Weight>& weights);

Mismatches find_mismatches(const Blueprint& expected, const WeightTree& tree);

}  // namespace tensorferry
