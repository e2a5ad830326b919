#pragma once

#include "model/weights.h"

namespace tensorferry {

// The module that holds a layer in MaxText's tree, and the axes on which it is stacked there.
WeightList::Scope scope_of_layer(const Model& model, int64_t layer);

}  // namespace tensorferry
