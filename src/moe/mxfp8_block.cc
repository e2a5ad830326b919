#include "moe/mxfp8_block.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "kernels/rare_floats.h"

namespace tensorferry::moe {
namespace {

// Rounds up to a power of two. The least scale is 2^-127, which is subnormal in float32.
uint8_t scale_for(float largest, Format format) {
  const auto bits = std::bit_cast<uint32_t>(largest / format.largest);
  const uint32_t exponent = bits >> 23;
  return exponent + ((bits & 0x7FFFFF) > (exponent == 0 ? 0x400000U : 0U) ? 1 : 0);
}

uint8_t encode(double value, Format format) {
  const double magnitude = std::min<double>(std::abs(value), format.largest);
  const int least_exponent = 1 - format.bias;
  const int exponent = std::max(magnitude > 0 ? std::ilogb(magnitude) : -1000, least_exponent);
  const auto steps = std::lrint(std::ldexp(magnitude, format.mantissa_bits - exponent));
  return ((exponent - least_exponent) << format.mantissa_bits) + steps +
         (std::signbit(value) ? 0x80 : 0);
}

float decode(uint8_t code, DType dtype) {
  float value = 0;
  widen_float8(reinterpret_cast<const std::byte*>(&code), dtype, &value, 1);
  return value;
}

}  // namespace

Format parse_format(std::string_view name) {
  if (name == "e4m3") return kE4M3;
  if (name == "e5m2") return kE5M2;
  fail("unknown format '{}': expected e4m3 or e5m2.", printable(name));
}

uint8_t quantize_block(const float* values, int64_t stride, Format format, uint8_t* data) {
  float largest = 0;
  bool finite = true;
  for (int64_t i = 0; i < kBlock; ++i) {
    largest = std::max(largest, std::abs(values[i * stride]));
    finite = finite && std::isfinite(values[i * stride]);
  }
  const uint8_t scale = finite ? scale_for(largest, format) : kNanScale;
  for (int64_t i = 0; i < kBlock; ++i) {
    const double value = values[i * stride];
    data[i * stride] = finite ? encode(std::ldexp(value, 127 - scale), format) : kNanElement;
  }
  return scale;
}

void dequantize_block(const uint8_t* data, uint8_t scale, int64_t stride, Format format,
                      float* values) {
  const float factor = decode(scale, DType::kFloat8E8M0);
  for (int64_t i = 0; i < kBlock; ++i) {
    values[i * stride] = decode(data[i * stride], format.dtype) * factor;
  }
}

}  // namespace tensorferry::moe
