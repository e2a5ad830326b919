#pragma once

#include <tensorferry/move.h>

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace tensorferry {

// Widens `count` floats to float32, applies `arithmetic`, and rounds once, to nearest even, to
// `target_type` (16 bits or wider). Returns how many finite values became infinite.
int64_t cast(const std::byte* source, DType source_type, std::byte* target, DType target_type,
             int64_t count, Arithmetic arithmetic = {});

inline void widen(const std::byte* source, DType source_type, float* values, int64_t count) {
  cast(source, source_type, reinterpret_cast<std::byte*>(values), DType::kFloat32, count);
}

// In place: the values as they would be after `arithmetic` and storing as `dtype`.
void round_through(DType dtype, float* values, int64_t count, Arithmetic arithmetic = {});
float rounded_to(DType dtype, float value);

}  // namespace tensorferry
