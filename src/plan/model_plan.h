#pragma once

#include <optional>

#include "plan/plan.h"
#include "weight_tree/known_model.h"

namespace tensorferry {

// Moves every weight of a checked source to its home on `side` in `target`: the same model,
// perhaps in another layout. Outputs have the family's names. Tiles are not yet chosen.
Plan plan_model(const WeightTree& tree, const Model& source, const Model& target, Side side,
                std::optional<DType> dtype);

// Every tensor as it is, but for a cast of the floats.
Plan plan_copy(std::vector<Tensor> tensors, std::optional<DType> dtype);

// Adds such outputs to a plan.
void add_copies(std::vector<Tensor> tensors, std::optional<DType> dtype, Plan& plan);

}  // namespace tensorferry
