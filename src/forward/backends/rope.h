#pragma once

#include <vector>

#include "model/architecture.h"

namespace tensorferry {

bool is_implemented(const Rope& rope);

// Radians per position, for each pair of a head.
std::vector<double> rope_frequencies(const Rope& rope, int64_t head_dim);
// What the rotated values are multiplied by.
double rope_gain(const Rope& rope);

}  // namespace tensorferry
