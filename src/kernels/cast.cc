#include "kernels/cast.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/rare_floats.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cast.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorferry::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// The 16-bit conversions use integer arithmetic, because Highway's own truncate on some targets.
using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Halves = hn::Rebind<uint16_t, Floats>;
using IntVector = hn::Vec<Ints>;

// A whole number of vectors on every target.
constexpr int64_t kBlock = 2048;
constexpr int32_t kInfinity = 0x7F800000;

HWY_INLINE IntVector constant(int32_t value) { return hn::Set(Ints(), value); }
HWY_INLINE hn::Vec<Floats> as_floats(IntVector bits) { return hn::BitCast(Floats(), bits); }
HWY_INLINE IntVector as_bits(hn::Vec<Floats> values) { return hn::BitCast(Ints(), values); }

HWY_INLINE IntVector widen_float16(IntVector half) {
  const auto magnitude = hn::And(half, constant(0x7FFF));
  const auto sign = hn::ShiftLeft<16>(hn::Xor(half, magnitude));
  const auto shifted = hn::ShiftLeft<13>(magnitude);
  const auto subnormal = hn::Mul(hn::ConvertTo(Floats(), magnitude), hn::Set(Floats(), 0x1p-24F));
  auto bits = hn::Add(shifted, constant(112 << 23));
  bits = hn::IfThenElse(hn::Lt(magnitude, constant(0x400)), as_bits(subnormal), bits);
  bits = hn::IfThenElse(hn::Gt(magnitude, constant(0x7BFF)), hn::Or(shifted, constant(kInfinity)),
                        bits);
  return hn::Or(sign, bits);
}

// Drops `kBits` low bits of a magnitude, to nearest even.
template <int kBits>
HWY_INLINE IntVector round_off(IntVector magnitude) {
  const auto odd = hn::And(hn::ShiftRight<kBits>(magnitude), constant(1));
  return hn::ShiftRight<kBits>(hn::Add(hn::Add(magnitude, odd), constant((1 << (kBits - 1)) - 1)));
}

HWY_INLINE IntVector narrow_float16(IntVector magnitude) {
  // Adding one half lines a subnormal's bits up at the bottom, rounded by the hardware.
  const auto half = hn::Set(Floats(), 0.5F);
  const auto subnormal = hn::Sub(as_bits(hn::Add(as_floats(magnitude), half)), as_bits(half));
  const auto normal = round_off<13>(hn::Sub(magnitude, constant(112 << 23)));
  return hn::IfThenElse(hn::Lt(magnitude, constant(113 << 23)), subnormal,
                        hn::Min(normal, constant(0x7C00)));
}

void widen_halves(const uint16_t* halves, bool is_bfloat, float* values, size_t count) {
  for (size_t i = 0; i < count; i += hn::Lanes(Floats())) {
    const auto half = hn::PromoteTo(Ints(), hn::LoadU(Halves(), halves + i));
    hn::StoreU(as_floats(is_bfloat ? hn::ShiftLeft<16>(half) : widen_float16(half)), Floats(),
               values + i);
  }
}

int64_t narrow(const float* values, bool is_bfloat, uint16_t* halves, size_t count) {
  const auto infinity = constant(is_bfloat ? 0x7F80 : 0x7C00);
  const auto nan = constant(is_bfloat ? 0x7FC0 : 0x7E00);
  auto overflows = constant(0);
  for (size_t i = 0; i < count; i += hn::Lanes(Floats())) {
    const auto bits = as_bits(hn::Load(Floats(), values + i));
    const auto magnitude = hn::And(bits, constant(0x7FFFFFFF));
    const auto no_nan = hn::Min(magnitude, constant(kInfinity));
    auto half = is_bfloat ? round_off<16>(no_nan) : narrow_float16(no_nan);
    const auto overflowed = hn::And(hn::Eq(half, infinity), hn::Lt(magnitude, constant(kInfinity)));
    overflows = hn::Sub(overflows, hn::VecFromMask(Ints(), overflowed));
    half = hn::IfThenElse(hn::Gt(magnitude, constant(kInfinity)), nan, half);
    half = hn::Or(half, hn::And(hn::ShiftRight<16>(bits), constant(0x8000)));
    hn::Store(hn::DemoteTo(Halves(), half), Halves(), halves + i);
  }
  return hn::GetLane(hn::SumOfLanes(Ints(), overflows));
}

void apply(Arithmetic arithmetic, float* values, size_t count) {
  const auto operand = hn::Set(Floats(), arithmetic.constant);
  for (size_t i = 0; i < count; i += hn::Lanes(Floats())) {
    auto value = hn::Load(Floats(), values + i);
    if (arithmetic.op == Arithmetic::Op::kMultiply) value = hn::Mul(value, operand);
    if (arithmetic.op == Arithmetic::Op::kDivide) value = hn::Div(value, operand);
    if (arithmetic.op == Arithmetic::Op::kAdd) value = hn::Add(value, operand);
    hn::Store(value, Floats(), values + i);
  }
}

int64_t cast_blocks(const std::byte* source, DType source_type, std::byte* target,
                    DType target_type, int64_t count, Arithmetic arithmetic) {
  const int64_t source_size = size_of(source_type);
  const int64_t target_size = size_of(target_type);
  alignas(256) float values[kBlock];
  alignas(256) uint16_t halves[kBlock];
  int64_t overflows = 0;
  int64_t done = 0;
  // The forward pass widens every weight, so that goes without the blocks.
  if (source_type == DType::kBFloat16 && target_type == DType::kFloat32 && arithmetic.is_none()) {
    done = count - count % static_cast<int64_t>(hn::Lanes(Floats()));
    widen_halves(reinterpret_cast<const uint16_t*>(source), true, reinterpret_cast<float*>(target),
                 done);
  }
  for (; done < count; done += kBlock) {
    const auto n = static_cast<size_t>(std::min(kBlock, count - done));
    const std::byte* from = source + done * source_size;
    std::byte* to = target + done * target_size;
    // The last vector runs past `n`, and must find zeros there.
    const size_t padded = hwy::RoundUpTo(n, hn::Lanes(Floats()));
    std::fill(values + n, values + padded, 0.0F);
    std::fill(halves + n, halves + padded, 0);

    if (source_size == 2) {
      std::memcpy(halves, from, 2 * n);
      widen_halves(halves, source_type == DType::kBFloat16, values, n);
    } else if (source_size == 4) {
      std::memcpy(values, from, 4 * n);
    } else if (source_size == 1) {
      widen_float8(from, source_type, values, n);
    } else {
      overflows += narrow_float64(from, values, n, target_size == 2 && arithmetic.is_none());
    }

    if (!arithmetic.is_none()) apply(arithmetic, values, n);

    if (target_size == 2) {
      overflows += narrow(values, target_type == DType::kBFloat16, halves, n);
      std::memcpy(to, halves, 2 * n);
    } else if (target_size == 4) {
      std::memcpy(to, values, 4 * n);
    } else {
      widen_to_float64(values, to, n);
    }
  }
  return overflows;
}

}  // namespace tensorferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorferry {

HWY_EXPORT(cast_blocks);

int64_t cast(const std::byte* source, DType source_type, std::byte* target, DType target_type,
             int64_t count, Arithmetic arithmetic) {
  return HWY_DYNAMIC_DISPATCH(cast_blocks)(source, source_type, target, target_type, count,
                                           arithmetic);
}

void round_through(DType dtype, float* values, int64_t count, Arithmetic arithmetic) {
  constexpr int64_t kStep = 2048;
  std::array<std::byte, kStep * sizeof(double)> stored;
  for (int64_t done = 0; done < count; done += kStep) {
    const int64_t n = std::min(kStep, count - done);
    cast(reinterpret_cast<std::byte*>(values + done), DType::kFloat32, stored.data(), dtype, n,
         arithmetic);
    widen(stored.data(), dtype, values + done, n);
  }
}

float rounded_to(DType dtype, float value) {
  round_through(dtype, &value, 1);
  return value;
}

}  // namespace tensorferry
#endif
