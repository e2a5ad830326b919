#pragma once

#include <map>
#include <string>

#include "formats/checkpoint.h"
#include "model/vision.h"
#include "model/weights.h"

namespace tensorferry {

// This folder opens a checkpoint as a model's weights. It drops optimizer state and the names of
// wrappers, pairs quantised codes with their scales, and answers questions about names and shapes.
// Which model those weights are is for identify/ to say.

// What Hugging Face files hold, and MaxText has no place for.
enum class HfOnly : uint8_t {
  kNone,
  kMtpModule,  // MTP layers that lie apart from the decoder's, as Qwen's do.
  kMtpCopy,    // DeepSeek's copies of the embedding and the head, in each such layer.
  kAudio,      // Gemma 4's audio tower.
};

HfOnly hf_only_kind(const std::string& name);

// A checkpoint's weights under the names that families use, however its writer nested them.
struct WeightTree {
  Checkpoint checkpoint;  // Its tensors have moved to `tensors`.
  Side side = Side::kHf;
  std::string layout;  // "Linen", "NNX-SFT", "NNX-RL", "train state", "Tunix" or "Hugging Face".
  std::map<std::string, Tensor> tensors;
  std::map<std::string, Tensor> vision;   // A vision or audio tower, which is not among `tensors`.
  std::map<std::string, Tensor> hf_only;  // Nor are these.
  Strings unused;                         // What was dropped because the model never uses it.
  Strings wrappers;  // What was dropped from the stored names, such as "_orig_mod.".
  const Family* hf_family = nullptr;  // Once its files' names have become those of its modules.
  // One of Tunix's own models. Its side is Hugging Face's, in a variant with Tunix's names and
  // axes.
  bool is_tunix = false;

  const Tensor* find(const std::string& name) const;
  // Of a MaxText or a Tunix tree, under the name that any family gives it. Null if there is none.
  const Tensor* embedding() const;
  const Tensor* head() const;
  // The stored names of those of one kind.
  Strings hf_only_names(HfOnly kind) const;
  // As the checkpoint spells it, or would.
  std::string stored_name(const std::string& name) const;
};

// False for optimizer and RNG state, DiLoCo's replicas, FP8 training's statistics, step counters
// and old RoPE buffers.
bool is_weight(const std::string& stored_name);

// Opens the weights alone.
WeightTree open_weights(const Path& path, Notes& notes);
// Takes the weights of a checkpoint that is already open. The side is found from the names, unless
// it is given.
WeightTree weight_tree(Checkpoint checkpoint, std::optional<Side> side = std::nullopt);

struct Mismatches {
  Strings missing;
  Strings extra;
  Strings misshapen;

  size_t count() const { return missing.size() + extra.size() + misshapen.size(); }
};

// The parameters, and the state as well if the tree has any of it.
Blueprint expected_in(const WeightTree& tree, const std::vector<Weight>& weights);

// Whether a MaxText tree has the parameters alone, of a model that cannot run without its state.
bool lacks_state(const WeightTree& tree, const std::vector<Weight>& weights);
inline constexpr const char* kLacksState =
    "the checkpoint has the parameters alone, without the routers' tables and biases";

Mismatches find_mismatches(const Blueprint& expected, const WeightTree& tree);

}  // namespace tensorferry
