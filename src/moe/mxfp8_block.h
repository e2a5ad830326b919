#pragma once

#include <cstdint>
#include <string_view>

#include "base/dtype.h"

// The plain definition of MXFP8, one block at a time. The vector kernels are held to it.
namespace tensorferry::moe {

// This many elements share one E8M0 scale.
constexpr int64_t kBlock = 32;
// What a block that holds a NaN or an infinity is stored as.
constexpr uint8_t kNanScale = 0xFF;
constexpr uint8_t kNanElement = 0x7F;

struct Format {
  DType dtype;
  int mantissa_bits;
  int bias;
  float largest;
};
constexpr Format kE4M3 = {DType::kFloat8E4M3, 3, 7, 448};
constexpr Format kE5M2 = {DType::kFloat8E5M2, 2, 15, 57344};

Format parse_format(std::string_view name);

// The block's elements lie `stride` apart, in both arrays. Returns its scale.
uint8_t quantize_block(const float* values, int64_t stride, Format format, uint8_t* data);
void dequantize_block(const uint8_t* data, uint8_t scale, int64_t stride, Format format,
                      float* values);

}  // namespace tensorferry::moe
