#pragma once

#include "convert/orbax_step.h"
#include "weight_tree/weight_tree.h"

// This folder carries what a trainer saved besides the weights: the optimizer's state, the step,
// the model's other variables and the data iterator's state. Whatever has a weight's shape follows
// that weight's moves, so no optimizer is described here.
namespace tensorferry {

// A leaf's name is its root, its path and its suffix, such as "opt_state.0.mu.params.",
// "decoder.decoder_norm.scale" and "".
struct StateLeaf {
  enum class Owner : uint8_t { kWeights, kModel, kOptimizer };

  Owner owner = Owner::kModel;
  std::string root;  // All of the name but the suffix, if the leaf belongs to no module.
  std::string path;
  std::string suffix;
  Tensor tensor;           // It keeps the name that it was saved under.
  std::string empty_type;  // Where there is no tensor, as for a weight that an optimizer masks.
  std::string key_impl;    // Of a random key.

  std::string name() const { return root + path + suffix; }
  bool is_empty() const { return !empty_type.empty(); }
};

struct SavedState {
  Path path;  // Of the weights' tree.
  // Nothing for an NNX state in one tree, which no trainer of today resumes from.
  std::optional<TreeKind> kind;
  std::vector<StateLeaf> leaves;
  std::set<std::string> sequences;  // In the tree that holds the optimizer's state.
  std::optional<int64_t> folder_step;
  int64_t updates = 0;  // The optimizer's own count.
  // The files of the items that are no trees, such as the data iterator's.
  std::map<std::string, Path> other_items;
  std::string kept_metadata = "{}";  // For `OrbaxOptions`.
  std::vector<Path> sources;

  // The pre-trainer numbers a save by the step that has just run, and Tunix by those that are done.
  int64_t step_in(TreeKind target) const;
};

// Opens all that was saved with these weights. Refuses a step without an optimizer's state.
SavedState open_saved_state(const WeightTree& tree, Notes& notes);

// An array of integers that is computed and not stored.
Tensor tensor_of_words(const TensorInfo& info, const std::vector<uint32_t>& words);
std::vector<uint32_t> words_of(const Tensor& tensor);

}  // namespace tensorferry
