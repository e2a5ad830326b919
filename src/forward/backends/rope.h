#pragma once

#include <vector>

#include "model/architecture.h"

namespace tensorferry {

bool is_implemented(const Rotary& rotary);

// Radians per position, for each pair of a head.
std::vector<double> rotary_frequencies(const Rotary& rotary, int64_t head_dim);
// What the rotated values are multiplied by.
double rotary_gain(const Rotary& rotary);

}  // namespace tensorferry
