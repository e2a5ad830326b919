#include "kernels/dequantize.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/rare_floats.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dequantize.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/small_floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorferry::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using small_floats::HWY_NAMESPACE::widen_e2m1;
using small_floats::HWY_NAMESPACE::widen_e4m3;

// The bytes of an MXFP4 group fill a whole number of vectors.
constexpr size_t kMaxLanes = kMxfp4Group / 2;
using Floats = hn::CappedTag<float, kMaxLanes>;
using Ints = hn::RebindToSigned<Floats>;
using Words = hn::RebindToUnsigned<Floats>;
using Halves = hn::Rebind<uint16_t, Floats>;
using IntVector = hn::Vec<Ints>;
using FloatVector = hn::Vec<Floats>;

HWY_INLINE IntVector ints(int32_t value) { return hn::Set(Ints(), value); }

HWY_INLINE IntVector load_codes(const uint8_t* codes) {
  return hn::PromoteTo(Ints(), hn::LoadU(hn::Rebind<uint8_t, Floats>(), codes));
}

HWY_INLINE hn::Vec<Halves> round_to_bfloat16(FloatVector values) {
  const auto nan = hn::BitCast(Floats(), ints(0x7FC00000));
  const auto bits = hn::BitCast(Words(), hn::IfThenElse(hn::Eq(values, values), values, nan));
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(Words(), 0x7FFF)));
  return hn::DemoteTo(Halves(), hn::BitCast(Ints(), rounded));
}

HWY_INLINE void fp8_vector(const uint8_t* codes, FloatVector scale, std::byte* target, bool wide) {
  const auto values = hn::Mul(widen_e4m3(load_codes(codes)), scale);
  if (wide) {
    hn::StoreU(values, Floats(), reinterpret_cast<float*>(target));
  } else {
    hn::StoreU(round_to_bfloat16(values), Halves(), reinterpret_cast<uint16_t*>(target));
  }
}

void fp8_blocks(const uint8_t* codes, int64_t count, const float* scales, int64_t block,
                int64_t start, std::byte* target, bool wide) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Floats()));
  const int64_t size = wide ? 4 : 2;
  int64_t done = 0;
  for (; block == 1 && done + lanes <= count; done += lanes)
    fp8_vector(codes + done, hn::LoadU(Floats(), scales + start + done), target + done * size,
               wide);
  for (int64_t number = (start + done) / block; done < count; ++number) {
    const int64_t end = std::min(count, (number + 1) * block - start);
    const auto scale = hn::Set(Floats(), scales[number]);
    for (; done + lanes <= end; done += lanes) {
      fp8_vector(codes + done, scale, target + done * size, wide);
    }
    if (done == end) continue;
    std::array<uint8_t, kMaxLanes> last_codes{};
    std::array<std::byte, kMaxLanes * sizeof(float)> last_values{};
    std::memcpy(last_codes.data(), codes + done, end - done);
    fp8_vector(last_codes.data(), scale, last_values.data(), wide);
    std::memcpy(target + done * size, last_values.data(), (end - done) * size);
    done = end;
  }
}

void int4_bytes(const uint8_t* packed, int64_t bytes, uint8_t* codes) {
  alignas(16) static constexpr uint8_t kE4M3[16] = {0xD0, 0xCE, 0xCC, 0xCA, 0xC8, 0xC4, 0xC0, 0xB8,
                                                    0x00, 0x38, 0x40, 0x44, 0x48, 0x4A, 0x4C, 0x4E};
  int64_t done = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<uint8_t> d;
  const auto table = hn::LoadDup128(d, kE4M3);
  for (const auto lanes = static_cast<int64_t>(hn::Lanes(d)); done + lanes <= bytes;
       done += lanes) {
    const auto both = hn::LoadU(d, packed + done);
    hn::StoreInterleaved2(hn::TableLookupBytes(table, hn::And(both, hn::Set(d, 15))),
                          hn::TableLookupBytes(table, hn::ShiftRight<4>(both)), d,
                          codes + 2 * done);
  }
#endif
  for (; done < bytes; ++done) {
    codes[2 * done] = kE4M3[packed[done] % 16];
    codes[2 * done + 1] = kE4M3[packed[done] / 16];
  }
}

void mxfp4_groups(const uint8_t* codes, const uint8_t* scales, int64_t groups,
                  const float* scale_values, std::byte* target) {
  auto* pairs = reinterpret_cast<uint32_t*>(target);
  for (int64_t group = 0; group < groups; ++group, codes += kMaxLanes, pairs += kMaxLanes) {
    const auto scale = hn::Set(Floats(), scale_values[scales[group]]);
    for (size_t i = 0; i < kMaxLanes; i += hn::Lanes(Floats())) {
      const auto both = load_codes(codes + i);
      const auto low = hn::BitCast(Words(), hn::Mul(widen_e2m1(both), scale));
      const auto high = hn::BitCast(Words(), hn::Mul(widen_e2m1(hn::ShiftRight<4>(both)), scale));
      hn::StoreU(hn::Or(hn::ShiftRight<16>(low), hn::And(high, hn::Set(Words(), 0xFFFF0000))),
                 Words(), pairs + i);
    }
  }
}

}  // namespace tensorferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorferry {
namespace {

float value_of(uint8_t code, DType type) {
  float value = 0;
  widen_float8(reinterpret_cast<const std::byte*>(&code), type, &value, 1);
  return value;
}

}  // namespace

HWY_EXPORT(fp8_blocks);
HWY_EXPORT(int4_bytes);
HWY_EXPORT(mxfp4_groups);

void dequantize_fp8(const uint8_t* codes, int64_t count, const float* scales, int64_t block,
                    int64_t start, std::byte* target, DType target_type) {
  const bool wide = target_type == DType::kFloat32;
  HWY_DYNAMIC_DISPATCH(fp8_blocks)(codes, count, scales, block, start, target, wide);
}

void unpack_int4(const uint8_t* packed, int64_t bytes, uint8_t* codes) {
  HWY_DYNAMIC_DISPATCH(int4_bytes)(packed, bytes, codes);
}

void dequantize_mxfp4(const uint8_t* codes, const uint8_t* scales, int64_t groups,
                      std::byte* target) {
  static const std::array<float, 256> scale_values = [] {
    std::array<float, 256> values{};
    for (size_t code = 0; code < values.size(); ++code) {
      values[code] = value_of(code, DType::kFloat8E8M0);
    }
    return values;
  }();
  HWY_DYNAMIC_DISPATCH(mxfp4_groups)(codes, scales, groups, scale_values.data(), target);
}

float plain_fp8(uint8_t code, float scale) { return value_of(code, DType::kFloat8E4M3) * scale; }

float plain_mxfp4(uint8_t half_byte, uint8_t scale) {
  constexpr std::array<float, 8> kMagnitudes = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  const float magnitude = kMagnitudes[half_byte % 8] * value_of(scale, DType::kFloat8E8M0);
  return half_byte < 8 ? magnitude : -magnitude;
}

}  // namespace tensorferry
#endif
