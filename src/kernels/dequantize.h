#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace tensorferry {

// Multiplies E4M3 codes by their scales in float32, and writes that or rounds it to bfloat16. Each
// scale serves `block` codes, and the first code is number `start` of those that the scales serve.
void dequantize_fp8(const uint8_t* codes, int64_t count, const float* scales, int64_t block,
                    int64_t start, std::byte* target, DType target_type);

// Writes the E4M3 code of each integer. A byte holds two, each plus 8, with the low half first.
void unpack_int4(const uint8_t* packed, int64_t bytes, uint8_t* codes);

// An MXFP4 group is 32 E2M1 values, two to a byte with the low half first, and one E8M0 scale.
constexpr int64_t kMxfp4Group = 32;

// Writes bfloat16, which holds every such value exactly.
void dequantize_mxfp4(const uint8_t* codes, const uint8_t* scales, int64_t groups,
                      std::byte* target);

// The same, one element at a time.
float plain_fp8(uint8_t code, float scale);
float plain_mxfp4(uint8_t half_byte, uint8_t scale);

}  // namespace tensorferry
