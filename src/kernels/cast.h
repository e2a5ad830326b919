#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace tensorferry {

// One float32 operation with a constant.
struct Arithmetic {
  enum class Op : uint8_t { kNone, kMultiply, kDivide, kAdd };
  Op op = Op::kNone;
  float constant = 0;

  bool is_none() const { return op == Op::kNone; }
};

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
