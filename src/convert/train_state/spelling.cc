#include "convert/train_state/spelling.h"

#include <algorithm>

#include "base/error.h"
#include "model/precision.h"

namespace tensorferry {
namespace {

constexpr const char* kOptState = "opt_state";
// The optimizer's place in a chain whose first link clips, and has no state.
constexpr const char* kAfterClipping = "opt_state.1.";

bool is_in_opt_state(const StateLeaf& leaf) { return leaf.root.starts_with(kOptState); }

// Leaves the roots that the optimizer's own state has, without any trainer's wrappers.
void unwrap_optimizer(SavedState& state) {
  // The pre-trainer fills the links of a chain that have no state.
  std::erase_if(state.leaves,
                [](const StateLeaf& leaf) { return leaf.is_empty() && leaf.path.empty(); });
  bool is_clipped = state.kind.value_or(TreeKind::kLinen) != TreeKind::kLinen;
  for (StateLeaf& leaf : state.leaves) {
    if (leaf.owner != StateLeaf::Owner::kOptimizer) continue;
    if (leaf.root.starts_with("optimizer.")) leaf.root.erase(0, leaf.root.find('.') + 1);
    // RL injects its learning rate, and DiLoCo has an optimizer for each replica.
    if ((!is_in_opt_state(leaf) && leaf.root != "step") || contains(leaf.root, ".hyperparams.") ||
        leaf.root.ends_with(".mini_step")) {
      fail(
          "{} has {}, which only the trainer that saved it has a place for. Leave --tree out, so "
          "that it stays the kind of tree that it is.",
          state.path.string(), leaf.tensor.name);
    }
    for (const std::string_view wrapper : {".params.", ".base."}) {
      if (leaf.root.ends_with(wrapper)) leaf.root.resize(leaf.root.size() - wrapper.size() + 1);
    }
    is_clipped &= !is_in_opt_state(leaf) || leaf.root.starts_with(kAfterClipping);
  }
  for (StateLeaf& leaf : state.leaves) {
    if (is_clipped && is_in_opt_state(leaf))
      leaf.root.replace(0, std::string_view(kAfterClipping).size(), std::string(kOptState) + ".");
  }
}

// MaxText's AdamW always has a schedule, whose count a constant learning rate does not need.
void add_count_of_schedule(SavedState& state) {
  const auto is_elsewhere = [](const StateLeaf& leaf) {
    return is_in_opt_state(leaf) && !leaf.root.starts_with("opt_state.0.");
  };
  const auto count = std::ranges::find(state.leaves, "opt_state.0.count", &StateLeaf::root);
  if (count == state.leaves.end() || std::ranges::any_of(state.leaves, is_elsewhere)) return;
  StateLeaf copy = *count;
  copy.root = "opt_state.2.count";
  state.leaves.push_back(std::move(copy));
}

// The pre-trainer's keys are unsafe_rbg's, which JAX seeds with a threefry key twice over.
void change_key_impl(StateLeaf& leaf, bool is_pretrainers) {
  const Tensor& key = leaf.tensor;
  if (key.dtype != DType::kUInt32 || key.shape.empty() || key.shape.back() == 0)
    fail("{} is no random key of JAX's. Leave --tree out.", key.name);
  const int64_t old_width = key.shape.back();
  TensorInfo info = key;
  info.shape.back() = is_pretrainers ? 4 : 2;
  const std::vector<uint32_t> old = words_of(key);
  std::vector<uint32_t> words;
  for (int64_t first = 0; first < std::ssize(old); first += old_width) {
    for (int64_t i = 0; i < info.shape.back(); ++i) words.push_back(old[first + i % old_width]);
  }
  leaf.tensor = tensor_of_words(info, words);
  leaf.key_impl = is_pretrainers ? "unsafe_rbg" : "threefry2x32";
}

// Only the moments of the outermost chain are in a collection, and only that chain is a sequence.
void spell_for_pretrainer(SavedState& state) {
  std::set<int64_t> links;
  for (StateLeaf& leaf : state.leaves) {
    leaf.suffix.clear();
    if (leaf.owner != StateLeaf::Owner::kOptimizer) {
      const bool is_parameter =
          leaf.owner == StateLeaf::Owner::kWeights && !decides_experts(leaf.path);
      leaf.root = is_parameter ? "params.params." : "nnx_aux.model.";
    }
    if (!is_in_opt_state(leaf)) continue;
    const Strings parts = split(leaf.root, '.');
    const bool is_link = parts.size() > 1 && is_digits(parts[1]) && parts[1].size() < 4;
    if (is_link) links.insert(std::stoll(parts[1]));
    const size_t field = is_link ? 2 : 1;
    if (parts.size() == field + 2 && !leaf.path.empty() && is_one_of(parts[field], {"mu", "nu"}))
      leaf.root += "params.";
  }
  if (links.empty()) return;
  state.sequences = {kOptState};
  for (int64_t link = 0; link < *links.rbegin(); ++link) {
    if (links.contains(link)) continue;
    state.leaves.push_back({.owner = StateLeaf::Owner::kOptimizer,
                            .root = fmt::format("{}.{}", kOptState, link),
                            .empty_type = "None"});
  }
}

void spell_for_post_training(TreeKind kind, bool clips_gradients, SavedState& state) {
  for (StateLeaf& leaf : state.leaves) {
    leaf.suffix = ".value";
    if (leaf.owner != StateLeaf::Owner::kOptimizer) leaf.root.clear();
    if (clips_gradients && is_in_opt_state(leaf))
      leaf.root.replace(0, std::string_view(kOptState).size() + 1, kAfterClipping);
    if (kind == TreeKind::kNnxRl && !leaf.path.empty()) leaf.root += "base.";
  }
}

}  // namespace

void spell_as(TreeKind kind, bool clips_gradients, SavedState& state) {
  unwrap_optimizer(state);
  if (state.kind == TreeKind::kTunix) add_count_of_schedule(state);
  const bool is_pretrainers = kind == TreeKind::kLinen;
  for (StateLeaf& leaf : state.leaves) {
    if (leaf.owner != StateLeaf::Owner::kOptimizer && leaf.path.empty()) {
      fail("{} has {}, which belongs to no module of the model. Leave --tree out.",
           state.path.string(), leaf.tensor.name);
    }
    if (leaf.root == "step") {
      leaf.tensor =
          tensor_of_words({leaf.tensor.name, is_pretrainers ? DType::kInt32 : DType::kUInt32, {}},
                          {static_cast<uint32_t>(state.updates)});
    }
    if (contains(leaf.path, ".rngs.") && leaf.path.ends_with(".key"))
      change_key_impl(leaf, is_pretrainers);
  }
  state.sequences.clear();
  is_pretrainers ? spell_for_pretrainer(state)
                 : spell_for_post_training(kind, clips_gradients, state);
}

}  // namespace tensorferry
