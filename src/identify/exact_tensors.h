#pragma once

#include "weight_tree/known_model.h"

namespace tensorferry {

// Refuses a tensor that is unknown, missing, misshapen or not floating point.
void require_exact_tensors(const KnownModel& known);

}  // namespace tensorferry
