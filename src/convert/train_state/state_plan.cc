#include "convert/train_state/state_plan.h"

namespace tensorferry {

size_t StatePlan::source_of(const StateLeaf& leaf) {
  const auto [entry, is_new] = sources_.try_emplace(leaf.tensor.name, plan.sources.size());
  if (is_new) plan.sources.push_back(leaf.tensor);
  return entry->second;
}

void StatePlan::add(OutputTensor output, std::vector<Move> moves, const Shape& chunk) {
  if (chunk.empty())
    output.tile = contiguous_slab(output.shape, kTileBytes / size_of(output.dtype));
  chunks.push_back(chunk.empty() ? output.tile : chunk);
  plan.outputs.push_back(std::move(output));
  plan.moves.push_back(std::move(moves));
}

void StatePlan::add_copy(const StateLeaf& leaf) {
  if (leaf.is_empty()) {
    structure.empty_leaves[leaf.name()] = leaf.empty_type;
    return;
  }
  if (!leaf.key_impl.empty()) structure.random_keys[leaf.name()] = leaf.key_impl;
  const Shape& shape = leaf.tensor.shape;
  const Placement whole = Placement::identity(shape.size());
  add({{leaf.name(), leaf.tensor.dtype, shape}}, {{source_of(leaf), shape, whole, whole}});
}

}  // namespace tensorferry
