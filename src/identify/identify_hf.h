#pragma once

#include "weight_tree/known_model.h"

namespace tensorferry {

// Reads config.json. Of the model, only the architecture means anything.
KnownModel identify_hf(WeightTree tree);
// Reads both copies, if the tied head is stored twice.
bool is_tied_copy_equal(const KnownModel& known);

}  // namespace tensorferry
