#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

// Scalar conversions for the types that weights are seldom stored in.
namespace tensorferry {

void widen_float8(const std::byte* source, DType type, float* values, size_t count);

// With `rounded_again`, rounds to odd, so that a later rounding to 16 bits gives what rounding
// the double directly would. Returns how many finite values became infinite.
int64_t narrow_float64(const std::byte* source, float* values, size_t count, bool rounded_again);

void widen_to_float64(const float* values, std::byte* target, size_t count);

}  // namespace tensorferry
