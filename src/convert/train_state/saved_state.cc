#include "convert/train_state/saved_state.h"

#include <algorithm>

#include "base/json.h"
#include "formats/orbax/directory.h"
#include "formats/orbax/steps.h"
#include "formats/orbax/tree_structure.h"
#include "formats/read_box.h"

namespace tensorferry {
namespace {

using Owner = StateLeaf::Owner;

constexpr int64_t kMaxWords = int64_t{1} << 20;

// What trainers put between the top of a tree and the model's own modules.
bool wraps_model(const std::string& part) {
  return is_one_of(part, {"params", "nnx_aux", "model", "base"});
}

void add_leaves(const Path& tree, bool is_optimizers, SavedState& state, Notes& notes) {
  if (!is_file(tree / kTreeMetadataFile)) {
    fail(
        "{} has no {}, so the structure of its state is unknown. Resume from it once with a newer "
        "Orbax, and convert a step that this saves.",
        tree.string(), kTreeMetadataFile);
  }
  Checkpoint checkpoint = open_checkpoint(tree, notes);
  if (!checkpoint.other_leaves.empty()) {
    fail("{} holds text in {}, which cannot be carried. Leave --train-state out.", tree.string(),
         list_some(checkpoint.other_leaves));
  }
  TreeStructure structure = read_tree_structure(tree);
  for (const auto& [name, type] : structure.empty_leaves) checkpoint.tensors.push_back({{name}});
  for (Tensor& tensor : checkpoint.tensors) {
    StateLeaf& leaf = state.leaves.emplace_back();
    const std::string& name = tensor.name;
    const std::string top = name.substr(0, name.find('.'));
    const bool is_models = tree.filename() == kWeightsItem || wraps_model(top);
    leaf.owner = is_optimizers || !is_models         ? Owner::kOptimizer
                 : tensor.storage && is_weight(name) ? Owner::kWeights
                                                     : Owner::kModel;
    for (const char* suffix : {".value", ".raw_value"}) {
      if (name.ends_with(suffix)) leaf.suffix = suffix;
    }
    leaf.root = name.substr(0, name.size() - leaf.suffix.size());
    if (!tensor.storage) leaf.empty_type = structure.empty_leaves[name];
    leaf.key_impl = structure.random_keys[name];
    leaf.tensor = std::move(tensor);
  }
  state.sequences = std::move(structure.sequences);
  state.sources.push_back(tree);
}

// A path starts at a module that holds weights.
void split_names(std::vector<StateLeaf>& leaves) {
  std::set<std::string> modules;
  for (const StateLeaf& leaf : leaves) {
    const Strings parts = split(leaf.root, '.');
    const auto top = std::ranges::find_if_not(parts, wraps_model);
    // Linen has a collection such as MoEBiasVar for each kind of state.
    if (leaf.owner == Owner::kWeights && top != parts.end() && !top->ends_with("Var"))
      modules.insert(*top);
  }
  for (StateLeaf& leaf : leaves) {
    size_t start = 0;
    for (const std::string& part : split(leaf.root, '.')) {
      if (modules.contains(part)) break;
      start += part.size() + 1;
    }
    if (start > leaf.root.size()) continue;
    leaf.path = leaf.root.substr(start);
    leaf.root.resize(start);
  }
}

std::optional<TreeKind> kind_of(const SavedState& state, bool has_optimizer_item) {
  const StateLeaf& weight = *std::ranges::find(state.leaves, Owner::kWeights, &StateLeaf::owner);
  if (has_optimizer_item) return weight.root == "base." ? TreeKind::kNnxRl : TreeKind::kNnxSft;
  return weight.root.starts_with("model.") ? std::nullopt : std::optional(TreeKind::kLinen);
}

int64_t count_of_updates(const SavedState& state) {
  for (const StateLeaf& leaf : state.leaves) {
    if (!is_one_of(leaf.root, {"step", "optimizer.step"}) || leaf.is_empty()) continue;
    // Of a wider integer, the low word comes first.
    if (leaf.tensor.shape.empty() && !is_float(leaf.tensor.dtype) && leaf.tensor.bytes() >= 4)
      return words_of(leaf.tensor).front();
  }
  fail("{} has no count of steps, so no trainer can resume from it. Leave --train-state out.",
       state.path.string());
}

void add_other_items(const Path& step, SavedState& state) {
  const Path file = step / kStepMetadataFile;
  const Json saved = is_file(file) ? parse_json_object(read_file(file), file.string()) : Json();
  Json kept = Json::object();
  for (const char* key : {"custom_metadata", "metrics"}) {
    if (member(saved, key).is_object()) kept[key] = saved[key];
  }
  for (const std::string& item : list_folder(step)) {
    const Path folder = step / item;
    if (item.starts_with('.') || !is_folder(folder) || std::ranges::count(state.sources, folder))
      continue;
    if (is_orbax_tree(folder)) {
      fail("{} is a tree that no trainer of MaxText saves, and cannot be carried. Move it away.",
           folder.string());
    }
    for (const std::string& name : files_below(folder)) {
      state.other_items[item + "/" + name] = folder / name;
      state.sources.push_back(folder / name);
    }
    if (const Json& handler = member(member(saved, "item_handlers"), item); handler.is_string())
      kept["item_handlers"][item] = handler;
  }
  state.kept_metadata = kept.dump();
}

}  // namespace

int64_t SavedState::step_in(TreeKind target) const {
  const bool is_pretrainers = target == TreeKind::kLinen;
  if (folder_step && is_pretrainers == (kind.value_or(TreeKind::kLinen) == TreeKind::kLinen))
    return *folder_step;
  return is_pretrainers ? std::max<int64_t>(updates - 1, 0) : updates;
}

SavedState open_saved_state(const WeightTree& tree, Notes& notes) {
  const Checkpoint& weights = tree.checkpoint;
  SavedState state{.path = weights.path, .folder_step = weights.step};
  const Path step = weights.path.parent_path();
  const bool is_in_step = !step_number(weights.path) && weights.format == Format::kOrbax &&
                          (weights.step || is_file(step / kStepMetadataFile));
  const bool has_optimizer_item =
      is_in_step && weights.path.filename() == kWeightsItem && is_orbax_tree(step / kOptimizerItem);
  if (weights.format == Format::kOrbax) add_leaves(weights.path, false, state, notes);
  if (has_optimizer_item) add_leaves(step / kOptimizerItem, true, state, notes);
  const auto is_optimizers = [](const StateLeaf& leaf) { return contains(leaf.root, "opt_state"); };
  if (std::ranges::none_of(state.leaves, is_optimizers)) {
    fail(
        "{} has no optimizer state to carry. Give a step that a trainer saved, or leave "
        "--train-state out.",
        weights.path.string());
  }
  split_names(state.leaves);
  state.kind = tree.is_tunix ? TreeKind::kTunix : kind_of(state, has_optimizer_item);
  state.updates = count_of_updates(state);
  if (is_in_step) add_other_items(step, state);
  return state;
}

Tensor tensor_of_words(const TensorInfo& info, const std::vector<uint32_t>& words) {
  return plain_tensor(info,
                      Extent::in_memory(info.name, {reinterpret_cast<const char*>(words.data()),
                                                    words.size() * sizeof(uint32_t)}));
}

std::vector<uint32_t> words_of(const Tensor& tensor) {
  const int64_t count = ceil_div(tensor.bytes(), sizeof(uint32_t));
  require_at_most(count, kMaxWords, "words", tensor.name);
  std::vector<uint32_t> words(count);
  Notes unheard;
  read_box(tensor, Box::whole(tensor.shape), reinterpret_cast<std::byte*>(words.data()), 1,
           unheard);
  return words;
}

}  // namespace tensorferry
