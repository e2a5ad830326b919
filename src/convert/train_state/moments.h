#pragma once

#include "convert/train_state/state_plan.h"

namespace tensorferry {

// The conversion of the weights, whose outputs are named by their paths in the model.
struct WeightMoves {
  const Plan& plan;
  const std::vector<Shape>& chunks;
  std::vector<const StateLeaf*> leaves;  // For each source.
};

// Finds the leaf of each of the plan's sources. Refuses a weight that the plan leaves out, or
// computes.
WeightMoves weight_moves(const SavedState& saved, const Plan& plan,
                         const std::vector<Shape>& chunks);

void add_weights(const WeightMoves& weights, StatePlan& state);

// Takes the optimizer's leaves. Those that have a weight's path and shape move as it does, and
// those that belong to no module are copied. Others can be copied only if `keeps_layout`.
void add_optimizer_state(const SavedState& saved, const WeightMoves& weights, bool keeps_layout,
                         StatePlan& state);

}  // namespace tensorferry
