#include "kernels/quantize.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cstring>

#include "kernels/statistics.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantize.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorferry::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kMostLanes = 16;
using Floats = hn::CappedTag<float, kMostLanes>;
using Ints = hn::RebindToSigned<Floats>;
using IntVector = hn::Vec<Ints>;

HWY_INLINE IntVector all(int32_t value) { return hn::Set(Ints(), value); }

// As the bits of float32.
HWY_INLINE IntVector load_bits(const std::byte* values, bool is_bfloat, int64_t at) {
  if (!is_bfloat) return hn::LoadU(Ints(), reinterpret_cast<const int32_t*>(values) + at);
  const auto halves =
      hn::LoadU(hn::Rebind<uint16_t, Floats>(), reinterpret_cast<const uint16_t*>(values) + at);
  return hn::ShiftLeft<16>(hn::PromoteTo(Ints(), halves));
}

HWY_INLINE int32_t one_magnitude(const std::byte* values, bool is_bfloat, int64_t at) {
  uint32_t bits = 0;
  if (is_bfloat) {
    bits = uint32_t{reinterpret_cast<const uint16_t*>(values)[at]} << 16;
  } else {
    std::memcpy(&bits, values + at * 4, 4);
  }
  return static_cast<int32_t>(bits & 0x7FFFFFFF);
}

// Magnitudes are compared as integers, so that NaN is the largest of all.
void raise_to_row(const std::byte* values, bool is_bfloat, int64_t count, int64_t block,
                  int32_t* largest) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Floats()));
  const auto magnitudes = all(0x7FFFFFFF);
  int64_t i = 0;
  for (; block == 1 && i + lanes <= count; i += lanes, largest += lanes) {
    const auto own = hn::And(load_bits(values, is_bfloat, i), magnitudes);
    hn::StoreU(hn::Max(own, hn::LoadU(Ints(), largest)), Ints(), largest);
  }
  for (; i < count; ++largest) {
    const int64_t end = std::min(count, i + block);
    auto most = all(*largest);
    for (; i + lanes <= end; i += lanes)
      most = hn::Max(most, hn::And(load_bits(values, is_bfloat, i), magnitudes));
    *largest = hn::GetLane(hn::MaxOfLanes(Ints(), most));
    for (; i < end; ++i) *largest = std::max(*largest, one_magnitude(values, is_bfloat, i));
  }
}

HWY_INLINE void encode_vector(IntVector bits, hn::Vec<Floats> scales, uint8_t* codes) {
  const auto quotient = hn::Div(hn::Abs(hn::BitCast(Floats(), bits)), scales);
  const auto magnitude = hn::BitCast(Ints(), hn::Min(quotient, hn::Set(Floats(), 448)));
  // Adding 2^14 lines a subnormal's bits up at the bottom, rounded by the hardware.
  const auto shift = hn::Set(Floats(), 0x1p14F);
  const auto subnormal =
      hn::Sub(hn::BitCast(Ints(), hn::Add(quotient, shift)), hn::BitCast(Ints(), shift));
  const auto odd = hn::And(hn::ShiftRight<20>(magnitude), all(1));
  const auto normal =
      hn::ShiftRight<20>(hn::Add(hn::Add(magnitude, odd), all(0x7FFFF - (120 << 23))));
  const auto code = hn::IfThenElse(hn::Lt(magnitude, all(121 << 23)), subnormal, normal);
  const hn::Rebind<uint8_t, Floats> bytes;
  hn::StoreU(hn::DemoteTo(bytes, hn::Or(code, hn::And(hn::ShiftRight<24>(bits), all(0x80)))), bytes,
             codes);
}

void encode_row(const std::byte* values, bool is_bfloat, int64_t count, int64_t block,
                const float* scales, uint8_t* codes) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Floats()));
  const int64_t size = is_bfloat ? 2 : 4;
  int64_t i = 0;
  for (; block == 1 && i + lanes <= count; i += lanes, scales += lanes)
    encode_vector(load_bits(values, is_bfloat, i), hn::LoadU(Floats(), scales), codes + i);
  for (; i < count; ++scales) {
    const int64_t end = std::min(count, i + block);
    const auto scale = hn::Set(Floats(), *scales);
    for (; i + lanes <= end; i += lanes)
      encode_vector(load_bits(values, is_bfloat, i), scale, codes + i);
    if (i == end) continue;
    alignas(64) std::array<std::byte, kMostLanes * 4> last_values{};
    std::array<uint8_t, kMostLanes> last_codes{};
    std::memcpy(last_values.data(), values + i * size, (end - i) * size);
    encode_vector(load_bits(last_values.data(), is_bfloat, 0), scale, last_codes.data());
    std::memcpy(codes + i, last_codes.data(), end - i);
    i = end;
  }
}

RoundingCounts rounding_of(const float* values, const float* originals, const float* scales,
                           int64_t count, const HalfStep& step, float* excess) {
  const Floats d;
  auto beyond = all(0);
  auto off_grid = all(0);
  auto largest_original = hn::Zero(d);
  auto largest_scale = hn::Zero(d);
  for (int64_t i = 0; i < count; i += static_cast<int64_t>(hn::Lanes(d))) {
    const auto scale = hn::Max(hn::Abs(hn::LoadU(d, scales + i)), hn::Set(d, FLT_MIN));
    const auto original = hn::LoadU(d, originals + i);
    largest_original = hn::Max(largest_original, hn::Abs(original));
    largest_scale =
        hn::Max(largest_scale, hn::IfThenZeroElse(hn::Eq(original, hn::Zero(d)), scale));
    const auto size = hn::Div(hn::Abs(original), scale);
    const auto largest = hn::Set(d, step.largest_code);
    const auto power = hn::And(hn::Min(size, largest), hn::BitCast(d, all(0x7F800000)));
    const auto clipped =
        hn::IfThenElseZero(hn::Lt(size, hn::Set(d, step.clipped_below)), hn::Sub(size, largest));
    const auto half_step = hn::Max(hn::Mul(power, hn::Set(d, step.of_power)),
                                   hn::Max(hn::Set(d, step.least), clipped));
    // Some tools divide in bfloat16, and the original may have been rounded to it since.
    const auto error = hn::Sub(hn::Abs(hn::Sub(hn::LoadU(d, values + i), original)),
                               hn::Mul(hn::Abs(original), hn::Set(d, 0x1p-7F)));
    const auto over = hn::Sub(error, hn::Mul(half_step, scale));
    hn::StoreU(over, d, excess + i);
    // A mask is -1 where it holds, and NaN holds nothing.
    const auto unless_within = [&](hn::Vec<Floats> distance) {
      return hn::Add(all(1),
                     hn::BitCast(Ints(), hn::VecFromMask(d, hn::Le(distance, hn::Zero(d)))));
    };
    beyond = hn::Add(beyond, unless_within(over));
    off_grid = hn::Add(off_grid, unless_within(error));
  }
  return {hn::GetLane(hn::SumOfLanes(Ints(), beyond)),
          hn::GetLane(hn::SumOfLanes(Ints(), off_grid)),
          hn::GetLane(hn::MaxOfLanes(d, largest_original)),
          hn::GetLane(hn::MaxOfLanes(d, largest_scale))};
}

}  // namespace tensorferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorferry {
namespace {

constexpr int32_t kInfiniteBits = 0x7F800000;

// False if a block has a value that is not finite.
bool choose_scales(const std::vector<int32_t>& largest, DType type, std::vector<float>& scales) {
  // A subnormal scale would be too coarse.
  const float least = type == DType::kFloat16 ? 0x1p-14F : FLT_MIN;
  scales.clear();
  for (const int32_t bits : largest) {
    if (bits >= kInfiniteBits) return false;
    scales.push_back(bits == 0 ? 1 : std::max(std::bit_cast<float>(bits) / 448, least));
  }
  if (type != DType::kFloat32) round_through(type, scales.data(), std::ssize(scales));
  return true;
}

}  // namespace

HWY_EXPORT(raise_to_row);
HWY_EXPORT(encode_row);
HWY_EXPORT(rounding_of);

Box blocks_of(const Box& elements, const Shape& block) {
  Box blocks = elements;
  for (size_t axis = 0; axis < block.size(); ++axis) {
    blocks.start[axis] /= block[axis];
    blocks.size[axis] = ceil_div(elements.end(axis), block[axis]) - blocks.start[axis];
  }
  return blocks;
}

void for_each_row(const Box& elements, const Shape& block, const Box& blocks,
                  const std::function<void(const Shape& start, int64_t scale)>& visit) {
  if (elements.count() == 0) return;
  Box rows = elements;
  rows.size.back() = 1;
  Shape start = rows.start;
  do {
    int64_t scale = 0;
    for (size_t axis = 0; axis < block.size(); ++axis)
      scale = scale * blocks.size[axis] + start[axis] / block[axis] - blocks.start[axis];
    visit(start, scale);
  } while (advance(start, rows));
}

bool quantize_fp8(const std::byte* values, DType dtype, const Shape& size, const Shape& block,
                  std::byte* codes, std::byte* scales, DType scales_type) {
  const bool is_bfloat = dtype == DType::kBFloat16;
  const int64_t width = size.back();
  // A band is the fewest rows that hold whole blocks. It is read twice, while it is in the cache.
  Shape band = size;
  for (size_t axis = 0; axis + 1 < size.size(); ++axis) {
    band[axis] = block[axis];
    if (block[axis] > 1) break;
  }
  const Grid bands(size, band);
  std::vector<int32_t> largest;
  std::vector<float> chosen;
  for (int64_t number = 0, count = bands.size(); number < count; ++number) {
    const Box box = bands.box(number);
    const Box blocks = blocks_of(box, block);
    const int64_t row_bytes = width * size_of(dtype);
    const std::byte* row = values;
    largest.assign(blocks.count(), 0);
    for_each_row(box, block, blocks, [&](const Shape& /*start*/, int64_t scale) {
      HWY_DYNAMIC_DISPATCH(raise_to_row)(row, is_bfloat, width, block.back(), &largest[scale]);
      row += row_bytes;
    });
    if (!choose_scales(largest, scales_type, chosen)) return false;
    for_each_row(box, block, blocks, [&](const Shape& /*start*/, int64_t scale) {
      HWY_DYNAMIC_DISPATCH(encode_row)
      (values, is_bfloat, width, block.back(), &chosen[scale], reinterpret_cast<uint8_t*>(codes));
      values += row_bytes;
      codes += width;
    });
    cast(reinterpret_cast<const std::byte*>(chosen.data()), DType::kFloat32, scales, scales_type,
         std::ssize(chosen));
    scales += std::ssize(chosen) * size_of(scales_type);
  }
  return true;
}

bool are_finite(const std::byte* values, DType dtype, int64_t count) {
  if (dtype == DType::kFloat8E4M3)
    return std::memchr(values, 0x7F, count) == nullptr &&
           std::memchr(values, 0xFF, count) == nullptr;
  if (dtype == DType::kBFloat16 || dtype == DType::kFloat32) {
    int32_t largest = 0;
    HWY_DYNAMIC_DISPATCH(raise_to_row)(values, dtype == DType::kBFloat16, count, count, &largest);
    return largest < kInfiniteBits;
  }
  Statistics found;
  found.add(values, dtype, count);
  return found.nans + found.infinities == 0;
}

RoundingCounts measure_rounding(float* values, float* originals, float* scales, int64_t count,
                                const HalfStep& step, float* excess) {
  const int64_t padded = ceil_div(count, kRoundingStep) * kRoundingStep;
  for (float* each : {values, originals, scales}) std::fill(each + count, each + padded, 0.0F);
  return HWY_DYNAMIC_DISPATCH(rounding_of)(values, originals, scales, padded, step, excess);
}

}  // namespace tensorferry
#endif
