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

}  // namespace tensorferry
