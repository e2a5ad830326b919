#pragma once

#include "convert/options.h"
#include "formats/orbax/writer.h"

namespace tensorferry {

// The trees of a step: the pre-trainer's one, and Tunix's two.
inline constexpr const char* kLinenItem = "items";
inline constexpr const char* kWeightsItem = "model_params";
inline constexpr const char* kOptimizerItem = "optimizer_state";

// Has the output written as one step of a run. Returns the path of its first tree, within the
// folder that `write_companions` is given.
Path write_as_step(const ConvertOptions& options, const OrbaxOptions& orbax, Output& output);

}  // namespace tensorferry
