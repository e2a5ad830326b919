#include "kernels/statistics.h"

#include <algorithm>
#include <bit>

#include "kernels/cast.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/statistics.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorferry::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;

// Sums are kept in float32 within a block, and in double across blocks.
constexpr int64_t kBlock = 4096;
// Above this a block's squares could overflow, or it holds NaN or infinity.
constexpr int32_t kLargestSafe = 0x58000000;

void add_plainly(const float* values, int64_t count, Statistics& stats) {
  for (int64_t i = 0; i < count; ++i) {
    const float value = values[i];
    stats.checksum += std::bit_cast<uint32_t>(value) >> 16;
    stats.zeros += value == 0 ? 1 : 0;
    stats.nans += std::isnan(value) ? 1 : 0;
    stats.infinities += std::isinf(value) ? 1 : 0;
    if (!std::isfinite(value)) continue;
    stats.sum += value;
    stats.squares += static_cast<double>(value) * value;
    stats.largest = std::max(stats.largest, std::abs(value));
  }
}

HWY_INLINE bool commit(hn::Vec<Floats> sum, hn::Vec<Floats> squares, hn::Vec<Ints> largest,
                       hn::Vec<Ints> zeros, hn::Vec<Ints> checksum, Statistics& stats) {
  const int32_t largest_bits = hn::GetLane(hn::MaxOfLanes(Ints(), largest));
  if (largest_bits > kLargestSafe) return false;
  stats.sum += hn::GetLane(hn::SumOfLanes(Floats(), sum));
  stats.squares += hn::GetLane(hn::SumOfLanes(Floats(), squares));
  stats.largest = std::max(stats.largest, std::bit_cast<float>(largest_bits));
  stats.zeros += hn::GetLane(hn::SumOfLanes(Ints(), zeros));
  stats.checksum += hn::GetLane(hn::SumOfLanes(Ints(), checksum));
  return true;
}

// Both take whole vectors, and return false, having added nothing, if the plain loop is needed.
bool add_float32(const float* values, int64_t count, Statistics& stats) {
  auto sum = hn::Zero(Floats());
  auto squares = sum;
  auto largest = hn::Zero(Ints());
  auto zeros = largest;
  auto checksum = largest;
  for (int64_t i = 0; i < count; i += static_cast<int64_t>(hn::Lanes(Floats()))) {
    const auto value = hn::LoadU(Floats(), values + i);
    const auto magnitude = hn::BitCast(Ints(), hn::Abs(value));
    sum = hn::Add(sum, value);
    squares = hn::MulAdd(value, value, squares);
    largest = hn::Max(largest, magnitude);
    zeros = hn::Sub(zeros, hn::VecFromMask(Ints(), hn::Eq(magnitude, hn::Zero(Ints()))));
    checksum = hn::Add(checksum, hn::ShiftRight<16>(hn::BitCast(Ints(), value)));
  }
  return commit(sum, squares, largest, zeros, checksum, stats);
}

#if HWY_TARGET != HWY_SCALAR
// A 32-bit lane holds two values, which need no unpacking: each is the top half of a float.
bool add_bfloat16(const int16_t* values, int64_t count, Statistics& stats) {
  const hn::Repartition<int16_t, Floats> halves;
  const auto top = [](auto pairs) HWY_ATTR {
    return hn::And(hn::BitCast(Ints(), pairs), hn::Set(Ints(), -0x10000));
  };
  const auto raised = [](auto pairs)
                          HWY_ATTR { return hn::ShiftLeft<16>(hn::BitCast(Ints(), pairs)); };
  const auto both = [&](auto pairs) HWY_ATTR {
    return hn::Add(hn::ShiftRight<16>(top(pairs)), hn::ShiftRight<16>(raised(pairs)));
  };
  auto sum = hn::Zero(Floats());
  auto odd_squares = sum;
  auto even_squares = sum;
  auto largest = hn::Zero(halves);
  auto zeros = largest;
  auto checksum = largest;
  for (int64_t i = 0; i < count; i += static_cast<int64_t>(hn::Lanes(halves))) {
    const auto pairs = hn::LoadU(halves, values + i);
    const auto odd = hn::BitCast(Floats(), top(pairs));
    const auto even = hn::BitCast(Floats(), raised(pairs));
    const auto magnitude = hn::And(pairs, hn::Set(halves, 0x7FFF));
    sum = hn::Add(sum, hn::Add(odd, even));
    odd_squares = hn::MulAdd(odd, odd, odd_squares);
    even_squares = hn::MulAdd(even, even, even_squares);
    largest = hn::Max(largest, magnitude);
    zeros = hn::Sub(zeros, hn::VecFromMask(halves, hn::Eq(magnitude, hn::Zero(halves))));
    checksum = hn::Add(checksum, pairs);
  }
  return commit(sum, hn::Add(odd_squares, even_squares), hn::Max(top(largest), raised(largest)),
                both(zeros), both(checksum), stats);
}
#else
bool add_bfloat16(const int16_t* /*values*/, int64_t /*count*/, Statistics& /*stats*/) {
  return false;
}
#endif

void add_blocks(const std::byte* data, DType dtype, int64_t count, Statistics& stats) {
  const auto step = static_cast<int64_t>(2 * hn::Lanes(Floats()));
  const int64_t element_size = size_of(dtype);
  float widened[kBlock];
  while (count > 0) {
    const bool whole = count >= step;
    const int64_t n = whole ? std::min(kBlock, count - count % step) : count;
    const bool done =
        whole &&
        ((dtype == DType::kBFloat16 &&
          add_bfloat16(reinterpret_cast<const int16_t*>(data), n, stats)) ||
         (dtype == DType::kFloat32 && add_float32(reinterpret_cast<const float*>(data), n, stats)));
    if (!done) {
      widen(data, dtype, widened, n);
      if (!whole || !add_float32(widened, n, stats)) add_plainly(widened, n, stats);
    }
    data += n * element_size;
    count -= n;
  }
}

}  // namespace tensorferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorferry {

HWY_EXPORT(add_blocks);

void Statistics::add(const std::byte* data, DType dtype, int64_t elements) {
  count += elements;
  HWY_DYNAMIC_DISPATCH(add_blocks)(data, dtype, elements, *this);
}

void Statistics::merge(const Statistics& other) {
  count += other.count;
  zeros += other.zeros;
  nans += other.nans;
  infinities += other.infinities;
  sum += other.sum;
  squares += other.squares;
  largest = std::max(largest, other.largest);
  checksum += other.checksum;
}

}  // namespace tensorferry
#endif
