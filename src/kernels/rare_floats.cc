#include "kernels/rare_floats.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace tensorferry {
namespace {

float decode_float8(int code, DType type) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  if (type == DType::kFloat8E8M0) return code == 0xFF ? kNan : std::ldexp(1.0F, code - 127);

  const bool no_negative_zero = type == DType::kFloat8E4M3Fnuz || type == DType::kFloat8E5M2Fnuz;
  const int mantissa_bits = type == DType::kFloat8E4M3 || type == DType::kFloat8E4M3Fnuz ? 3 : 2;
  const int bias = (mantissa_bits == 3 ? 7 : 15) + (no_negative_zero ? 1 : 0);
  const int magnitude = code & 0x7F;
  const int exponent = magnitude >> mantissa_bits;
  const int mantissa =
      (magnitude & ((1 << mantissa_bits) - 1)) | (exponent > 0 ? 1 << mantissa_bits : 0);

  float value = std::ldexp(static_cast<float>(mantissa),
                           (exponent > 0 ? exponent : 1) - bias - mantissa_bits);
  if (no_negative_zero && code == 0x80) return kNan;
  if (type == DType::kFloat8E4M3 && magnitude == 0x7F) value = kNan;
  if (type == DType::kFloat8E5M2 && magnitude >= 0x7C) {
    value = magnitude == 0x7C ? std::numeric_limits<float>::infinity() : kNan;
  }
  return code == magnitude ? value : -value;
}

}  // namespace

void widen_float8(const std::byte* source, DType type, float* values, size_t count) {
  for (size_t i = 0; i < count; ++i) values[i] = decode_float8(static_cast<int>(source[i]), type);
}

int64_t narrow_float64(const std::byte* source, float* values, size_t count, bool rounded_again) {
  int64_t overflows = 0;
  for (size_t i = 0; i < count; ++i) {
    double exact = 0;
    std::memcpy(&exact, source + i * sizeof exact, sizeof exact);
    auto value = static_cast<float>(exact);
    if (std::isinf(value) && std::isfinite(exact)) ++overflows;
    if (rounded_again && std::isfinite(value) && value != exact) {
      const uint32_t truncated =
          std::bit_cast<uint32_t>(value) - (std::abs(value) > std::abs(exact) ? 1 : 0);
      value = std::bit_cast<float>(truncated | 1);
    }
    values[i] = value;
  }
  return overflows;
}

void widen_to_float64(const float* values, std::byte* target, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const double wide = values[i];
    std::memcpy(target + i * sizeof wide, &wide, sizeof wide);
  }
}

}  // namespace tensorferry
