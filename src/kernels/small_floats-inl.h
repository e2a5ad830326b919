// Decodes floats of eight bits or fewer, one to a 32-bit lane. The vector form of `widen_float8`.
// Highway includes this once for each instruction set, which the guard allows.
#if defined(TENSORFERRY_SMALL_FLOATS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORFERRY_SMALL_FLOATS_INL
#undef TENSORFERRY_SMALL_FLOATS_INL
#else
#define TENSORFERRY_SMALL_FLOATS_INL
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorferry::small_floats::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Magnitudes from `kFirstSpecial` up are infinite if their mantissa is zero, and otherwise NaN.
template <int kExponentBits, int kMantissaBits, int kFirstSpecial, typename V>
HWY_INLINE auto decode(V code) {
  constexpr int kBits = kExponentBits + kMantissaBits;
  constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  constexpr float kLeast = 1.0F / static_cast<float>(1 << (kBias - 1 + kMantissaBits));
  const hn::DFromV<V> ints;
  const hn::Rebind<float, decltype(ints)> floats;
  const auto magnitude = hn::And(code, hn::Set(ints, (1 << kBits) - 1));
  const auto shifted = hn::ShiftLeft<23 - kMantissaBits>(magnitude);
  const auto subnormal = hn::Mul(hn::ConvertTo(floats, magnitude), hn::Set(floats, kLeast));
  auto bits = hn::IfThenElse(hn::Lt(magnitude, hn::Set(ints, 1 << kMantissaBits)),
                             hn::BitCast(ints, subnormal),
                             hn::Add(shifted, hn::Set(ints, (127 - kBias) << 23)));
  if constexpr (kFirstSpecial < (1 << kBits)) {
    const auto special = hn::Gt(magnitude, hn::Set(ints, kFirstSpecial - 1));
    bits = hn::Or(bits, hn::IfThenElseZero(special, hn::Set(ints, 0x7F800000)));
  }
  return hn::BitCast(floats, hn::Or(bits, hn::ShiftLeft<31 - kBits>(hn::Xor(code, magnitude))));
}

template <typename V>
HWY_INLINE auto widen_e4m3(V code) {
  return decode<4, 3, 0x7F>(code);
}

template <typename V>
HWY_INLINE auto widen_e5m2(V code) {
  return decode<5, 2, 0x7C>(code);
}

// Bits above the low four are ignored.
template <typename V>
HWY_INLINE auto widen_e2m1(V code) {
  return decode<2, 1, 8>(code);
}

template <typename V>
HWY_INLINE auto widen_e8m0(V code) {
  const hn::DFromV<V> ints;
  // The top bit of the mantissa makes code 0 into 2^-127, and code 255 into NaN.
  const auto ends = hn::Or(hn::Eq(code, hn::Zero(ints)), hn::Eq(code, hn::Set(ints, 0xFF)));
  const auto bits =
      hn::Or(hn::ShiftLeft<23>(code), hn::IfThenElseZero(ends, hn::Set(ints, 1 << 22)));
  return hn::BitCast(hn::Rebind<float, decltype(ints)>(), bits);
}

}  // namespace tensorferry::small_floats::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
