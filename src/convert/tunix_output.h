#pragma once

#include "convert/output.h"
#include "weight_tree/known_model.h"

namespace tensorferry {

// One step of Tunix's own model, as its CheckpointManager restores it.
Output tunix_output(ModelSource source, const ConvertOptions& options, Notes& notes);

// Moves a checked tree of any side, and of any dtypes, to Tunix's tensors for `model`. Outputs are
// named by their tree paths, with `.value`. Tiles are not yet chosen.
Plan plan_tunix_model(const WeightTree& tree, const Model& model, std::optional<DType> dtype);

}  // namespace tensorferry
