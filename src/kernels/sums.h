#pragma once

#include "kernels/strided_copy.h"

namespace tensorferry {

// Adds a view to the float32 `sums`, which are in C order, and divides them by `divisor`.
void add_to_sums(const View& view, DType dtype, std::byte* sums, float divisor = 1);

}  // namespace tensorferry
