#include "moe/mxfp8_kernels.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "moe/mxfp8_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/small_floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorferry::moe::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using namespace small_floats::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kBlock>;
using Ints = hn::RebindToSigned<Floats>;
using Bytes = hn::Rebind<uint8_t, Floats>;
using FloatVector = hn::Vec<Floats>;
using IntVector = hn::Vec<Ints>;

constexpr int32_t kInfinity = 0x7F800000;
// Column-wise work goes row by row over this many columns, since real rows lie a power of two
// apart and a walk down one column would stay in one cache set.
constexpr int64_t kPanel = 2048;

HWY_INLINE int64_t lanes() { return static_cast<int64_t>(hn::Lanes(Floats())); }
HWY_INLINE IntVector constant(int32_t value) { return hn::Set(Ints(), value); }
HWY_INLINE FloatVector as_floats(IntVector bits) { return hn::BitCast(Floats(), bits); }
HWY_INLINE IntVector as_bits(FloatVector values) { return hn::BitCast(Ints(), values); }
HWY_INLINE IntVector load_bytes(const uint8_t* from) {
  return hn::PromoteTo(Ints(), hn::LoadU(Bytes(), from));
}
HWY_INLINE void store_bytes(IntVector bytes, uint8_t* to) {
  hn::StoreU(hn::DemoteTo(Bytes(), bytes), Bytes(), to);
}
// As integers, magnitudes keep their order and NaN lies above them all.
HWY_INLINE IntVector load_magnitudes(const float* from) {
  return as_bits(hn::Abs(hn::LoadU(Floats(), from)));
}

template <const Format& kFormat>
HWY_INLINE IntVector scales_for(IntVector largest) {
  const auto bits = as_bits(hn::Div(as_floats(largest), hn::Set(Floats(), kFormat.largest)));
  const auto raised =
      hn::ShiftRight<23>(hn::Add(hn::Min(bits, constant(kInfinity)), constant(0x7FFFFF)));
  return hn::IfThenElse(hn::Lt(largest, constant(kInfinity)),
                        hn::IfThenElseZero(hn::Gt(bits, constant(0x400000)), raised),
                        constant(kNanScale));
}

template <const Format& kFormat>
HWY_INLINE void encode(const float* values, IntVector scales, uint8_t* data) {
  constexpr int kDropped = 23 - kFormat.mantissa_bits;
  constexpr int32_t kRebias = (127 - kFormat.bias) << 23;
  constexpr int32_t kLeastNormal = kRebias + (1 << 23);
  const auto inverse = as_floats(hn::ShiftLeft<23>(hn::Sub(constant(254), scales)));
  const auto scaled = hn::Mul(hn::LoadU(Floats(), values), inverse);
  const auto magnitude =
      hn::Min(as_bits(hn::Abs(scaled)), as_bits(hn::Set(Floats(), kFormat.largest)));

  // This addend lines a subnormal's bits up at the bottom, rounded by the hardware.
  const auto addend = constant(kLeastNormal + (kDropped << 23));
  const auto subnormal = hn::Sub(as_bits(hn::Add(as_floats(magnitude), as_floats(addend))), addend);
  const auto odd = hn::And(hn::ShiftRight<kDropped>(magnitude), constant(1));
  const auto normal = hn::ShiftRight<kDropped>(
      hn::Add(hn::Add(magnitude, odd), constant((1 << (kDropped - 1)) - 1 - kRebias)));

  auto code = hn::IfThenElse(hn::Lt(magnitude, constant(kLeastNormal)), subnormal, normal);
  code = hn::Or(code, hn::And(hn::ShiftRight<24>(as_bits(scaled)), constant(0x80)));
  store_bytes(hn::IfThenElse(hn::Eq(scales, constant(kNanScale)), constant(kNanElement), code),
              data);
}

template <const Format& kFormat>
HWY_INLINE FloatVector decode(const uint8_t* data) {
  const auto code = load_bytes(data);
  return kFormat.dtype == kE4M3.dtype ? widen_e4m3(code) : widen_e5m2(code);
}

template <const Format& kFormat>
void quantize_rowwise(const float* values, int64_t blocks, uint8_t* data, uint8_t* scales) {
  for (int64_t block = 0; block < blocks; ++block, values += kBlock, data += kBlock) {
    auto largest = constant(0);
    for (int64_t i = 0; i < kBlock; i += lanes()) {
      largest = hn::Max(largest, load_magnitudes(values + i));
    }
    const auto scale = scales_for<kFormat>(hn::MaxOfLanes(Ints(), largest));
    scales[block] = hn::GetLane(scale);
    for (int64_t i = 0; i < kBlock; i += lanes()) encode<kFormat>(values + i, scale, data + i);
  }
}

// One block of rows.
template <const Format& kFormat>
void quantize_colwise(const float* values, int64_t columns, uint8_t* data, uint8_t* scales) {
  const int64_t whole = columns - columns % lanes();
  for (int64_t first = 0; first < whole; first += kPanel) {
    const int64_t width = std::min(kPanel, whole - first);
    HWY_ALIGN int32_t largest[kPanel];
    std::fill_n(largest, width, 0);
    for (int64_t row = 0, at = first; row < kBlock; ++row, at += columns) {
      for (int64_t i = 0; i < width; i += lanes()) {
        hn::Store(hn::Max(hn::Load(Ints(), largest + i), load_magnitudes(values + at + i)), Ints(),
                  largest + i);
      }
    }
    for (int64_t i = 0; i < width; i += lanes()) {
      store_bytes(scales_for<kFormat>(hn::Load(Ints(), largest + i)), scales + first + i);
    }
    for (int64_t row = 0, at = first; row < kBlock; ++row, at += columns) {
      for (int64_t i = 0; i < width; i += lanes()) {
        encode<kFormat>(values + at + i, load_bytes(scales + first + i), data + at + i);
      }
    }
  }
  for (int64_t i = whole; i < columns; ++i) {
    scales[i] = quantize_block(values + i, columns, kFormat, data + i);
  }
}

template <const Format& kFormat>
void dequantize_rowwise(const uint8_t* data, const uint8_t* scales, int64_t blocks, float* values) {
  for (int64_t block = 0; block < blocks; ++block, values += kBlock, data += kBlock) {
    const auto factor = widen_e8m0(constant(scales[block]));
#pragma GCC unroll 4
    for (int64_t i = 0; i < kBlock; i += lanes()) {
      hn::StoreU(hn::Mul(decode<kFormat>(data + i), factor), Floats(), values + i);
    }
  }
}

// One block of rows.
template <const Format& kFormat>
void dequantize_colwise(const uint8_t* data, const uint8_t* scales, int64_t columns,
                        float* values) {
  const int64_t whole = columns - columns % lanes();
  for (int64_t first = 0; first < whole; first += kPanel) {
    const int64_t width = std::min(kPanel, whole - first);
    HWY_ALIGN float factors[kPanel];
    for (int64_t i = 0; i < width; i += lanes()) {
      hn::Store(widen_e8m0(load_bytes(scales + first + i)), Floats(), factors + i);
    }
    for (int64_t row = 0, at = first; row < kBlock; ++row, at += columns) {
      for (int64_t i = 0; i < width; i += lanes()) {
        hn::StoreU(hn::Mul(decode<kFormat>(data + at + i), hn::Load(Floats(), factors + i)),
                   Floats(), values + at + i);
      }
    }
  }
  for (int64_t i = whole; i < columns; ++i) {
    dequantize_block(data + i, scales[i], columns, kFormat, values + i);
  }
}

void quantize_any(const float* values, BlockedMatrix matrix, Format format, uint8_t* data,
                  uint8_t* scales) {
  const bool e4m3 = format.dtype == kE4M3.dtype;
  if (!matrix.colwise) {
    const auto kernel = e4m3 ? quantize_rowwise<kE4M3> : quantize_rowwise<kE5M2>;
    return kernel(values, matrix.scale_count(), data, scales);
  }
  const auto kernel = e4m3 ? quantize_colwise<kE4M3> : quantize_colwise<kE5M2>;
  for (int64_t at = 0; at < matrix.size(); at += kBlock * matrix.columns) {
    kernel(values + at, matrix.columns, data + at, scales + at / kBlock);
  }
}

void dequantize_any(const uint8_t* data, const uint8_t* scales, BlockedMatrix matrix, Format format,
                    float* values) {
  const bool e4m3 = format.dtype == kE4M3.dtype;
  if (!matrix.colwise) {
    const auto kernel = e4m3 ? dequantize_rowwise<kE4M3> : dequantize_rowwise<kE5M2>;
    return kernel(data, scales, matrix.scale_count(), values);
  }
  const auto kernel = e4m3 ? dequantize_colwise<kE4M3> : dequantize_colwise<kE5M2>;
  for (int64_t at = 0; at < matrix.size(); at += kBlock * matrix.columns) {
    kernel(data + at, scales + at / kBlock, matrix.columns, values + at);
  }
}

}  // namespace tensorferry::moe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorferry::moe {

HWY_EXPORT(quantize_any);
HWY_EXPORT(dequantize_any);

void quantize_blocks(const float* values, BlockedMatrix matrix, Format format, uint8_t* data,
                     uint8_t* scales) {
  HWY_DYNAMIC_DISPATCH(quantize_any)(values, matrix, format, data, scales);
}

void dequantize_blocks(const uint8_t* data, const uint8_t* scales, BlockedMatrix matrix,
                       Format format, float* values) {
  HWY_DYNAMIC_DISPATCH(dequantize_any)(data, scales, matrix, format, values);
}

}  // namespace tensorferry::moe
#endif
