#include "convert/train_state/moments.h"

#include <algorithm>

#include "base/error.h"

namespace tensorferry {
namespace {

// By the source of the weight that each stands beside.
using Leaves = std::map<size_t, const StateLeaf*>;

// A constant that is added to a weight leaves its gradient as it is, and a factor does not.
void require_same_gradient(const Move& move, const StateLeaf& leaf) {
  if (move.arithmetic.is_none() || move.arithmetic.op == Arithmetic::Op::kAdd) return;
  fail(
      "{} cannot be carried: the two trees scale that weight differently, so the optimizer would "
      "take other steps. Leave --train-state out, and start a new optimizer.",
      leaf.tensor.name);
}

void add_moment(const Leaves& leaves, const WeightMoves& weights, size_t index, StatePlan& state) {
  OutputTensor output = weights.plan.outputs[index];
  std::vector<Move> moves = weights.plan.moves[index];
  const StateLeaf* held = nullptr;
  const StateLeaf* empty = nullptr;
  const StateLeaf* without = nullptr;
  for (Move& move : moves) {
    const auto found = leaves.find(move.source);
    if (found == leaves.end() || found->second->is_empty()) {
      without = weights.leaves[move.source];
      if (found != leaves.end()) empty = found->second;
      continue;
    }
    const StateLeaf& leaf = *found->second;
    require_same_gradient(move, leaf);
    output.dtype = held ? common_type(output.dtype, leaf.tensor.dtype) : leaf.tensor.dtype;
    move.source = state.source_of(leaf);
    move.arithmetic = {};
    held = &leaf;
  }
  if (held != nullptr && without != nullptr) {
    fail(
        "{} cannot be carried: {} would share the tensor {} with it, and has no such state. Keep "
        "the layout that the run had.",
        held->tensor.name, without->tensor.name, output.name);
  }
  if (held != nullptr) {
    output.name = held->root + output.name + held->suffix;
    state.add(std::move(output), std::move(moves), weights.chunks[index]);
  } else if (empty != nullptr) {
    state.structure.empty_leaves[empty->root + output.name + empty->suffix] = empty->empty_type;
  }
}

}  // namespace

WeightMoves weight_moves(const SavedState& saved, const Plan& plan,
                         const std::vector<Shape>& chunks) {
  std::map<std::string, const StateLeaf*> by_name;
  for (const StateLeaf& leaf : saved.leaves) {
    if (leaf.owner == StateLeaf::Owner::kWeights) by_name[leaf.tensor.name] = &leaf;
  }
  WeightMoves weights{plan, chunks};
  for (const Tensor& source : plan.sources) {
    const auto found = by_name.extract(source.name);
    if (found.empty() || found.mapped()->tensor.shape != source.shape) {
      fail("the optimizer's state in {} is not for the weight {}. Leave --train-state out.",
           saved.path.string(), source.name);
    }
    weights.leaves.push_back(found.mapped());
  }
  if (!by_name.empty()) {
    fail(
        "a train state needs every weight as it was trained, and this conversion leaves out {}. "
        "Keep it, or leave --train-state out.",
        by_name.begin()->first);
  }
  return weights;
}

void add_weights(const WeightMoves& weights, StatePlan& state) {
  state.plan.sources = weights.plan.sources;
  for (size_t i = 0; i < weights.plan.outputs.size(); ++i) {
    OutputTensor output = weights.plan.outputs[i];
    const StateLeaf& leaf = *weights.leaves[weights.plan.moves[i].front().source];
    output.name = leaf.root + output.name + leaf.suffix;
    state.add(std::move(output), weights.plan.moves[i], weights.chunks[i]);
  }
}

void add_optimizer_state(const SavedState& saved, const WeightMoves& weights, bool keeps_layout,
                         StatePlan& state) {
  std::map<std::string, size_t> sources;
  for (size_t i = 0; i < weights.leaves.size(); ++i) sources[weights.leaves[i]->path] = i;
  std::map<std::string, Leaves> moments;
  for (const StateLeaf& leaf : saved.leaves) {
    if (leaf.owner != StateLeaf::Owner::kOptimizer) continue;
    const auto weight = sources.find(leaf.path);
    if (weight != sources.end() &&
        (leaf.is_empty() || leaf.tensor.shape == weights.leaves[weight->second]->tensor.shape)) {
      moments[leaf.root][weight->second] = &leaf;
    } else if (leaf.path.empty() || keeps_layout) {
      state.add_copy(leaf);
    } else {
      fail(
          "{} does not have the shape of a weight, so it cannot be carried into another layout. "
          "Keep the layout that the run had, or leave --train-state out.",
          leaf.tensor.name);
    }
  }
  for (const auto& [root, leaves] : moments) {
    for (size_t i = 0; i < weights.plan.outputs.size(); ++i) add_moment(leaves, weights, i, state);
  }
}

}  // namespace tensorferry
