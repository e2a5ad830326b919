#include "kernels/activations.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/activations.cc"
#include <hwy/foreach_target.h>
// These two must follow it.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorferry::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
// Below this a weight would be subnormal, which makes the matrix product crawl.
constexpr float kLowestExponent = -60;

// The elements that whole vectors cover. A plain loop takes the rest.
HWY_INLINE int64_t whole(int64_t count) {
  return count - count % static_cast<int64_t>(hn::Lanes(Floats()));
}

void softmax_row(float* values, int64_t count) {
  const Floats d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  auto highests = hn::Set(d, values[0]);
  for (int64_t i = 0; i < whole(count); i += lanes)
    highests = hn::Max(highests, hn::LoadU(d, values + i));
  float highest = hn::GetLane(hn::MaxOfLanes(d, highests));
  for (int64_t i = whole(count); i < count; ++i) highest = std::max(highest, values[i]);

  auto totals = hn::Zero(d);
  for (int64_t i = 0; i < whole(count); i += lanes) {
    const auto below = hn::Sub(hn::LoadU(d, values + i), hn::Set(d, highest));
    const auto weight = hn::Exp(d, hn::Max(below, hn::Set(d, kLowestExponent)));
    hn::StoreU(weight, d, values + i);
    // Adds zero, unless it is NaN, which Max has dropped.
    totals = hn::Add(totals, hn::Add(weight, hn::Sub(below, below)));
  }
  float total = hn::GetLane(hn::SumOfLanes(d, totals));
  for (int64_t i = whole(count); i < count; ++i)
    total += values[i] = std::exp(std::max(values[i] - highest, kLowestExponent));

  const float scale = 1 / total;
  for (int64_t i = 0; i < whole(count); i += lanes)
    hn::StoreU(hn::Mul(hn::LoadU(d, values + i), hn::Set(d, scale)), d, values + i);
  for (int64_t i = whole(count); i < count; ++i) values[i] *= scale;
}

void sigmoid_gate_row(const float* x, const float* up, float* out, int64_t count, float linear,
                      float cubic) {
  const Floats d;
  for (int64_t i = 0; i < whole(count); i += static_cast<int64_t>(hn::Lanes(d))) {
    const auto value = hn::LoadU(d, x + i);
    const auto exponent =
        hn::Mul(value, hn::MulAdd(hn::Mul(value, value), hn::Set(d, -cubic), hn::Set(d, -linear)));
    const auto bounded =
        hn::Min(hn::Max(exponent, hn::Set(d, kLowestExponent)), hn::Set(d, -kLowestExponent));
    hn::StoreU(
        hn::Mul(hn::Div(value, hn::Add(hn::Set(d, 1), hn::Exp(d, bounded))), hn::LoadU(d, up + i)),
        d, out + i);
  }
  for (int64_t i = whole(count); i < count; ++i)
    out[i] = x[i] / (1 + std::exp(-x[i] * (linear + cubic * x[i] * x[i]))) * up[i];
}

void rms_normalize_row(const float* x, const float* gains, float* out, int64_t count,
                       double epsilon) {
  const Floats d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  auto sums = hn::Zero(d);
  for (int64_t i = 0; i < whole(count); i += lanes)
    sums = hn::MulAdd(hn::LoadU(d, x + i), hn::LoadU(d, x + i), sums);
  double squares = hn::GetLane(hn::SumOfLanes(d, sums));
  for (int64_t i = whole(count); i < count; ++i) squares += x[i] * x[i];
  const auto factor =
      static_cast<float>(1 / std::sqrt(squares / static_cast<double>(count) + epsilon));
  for (int64_t i = 0; i < whole(count); i += lanes) {
    hn::StoreU(hn::Mul(hn::Mul(hn::LoadU(d, x + i), hn::Set(d, factor)), hn::LoadU(d, gains + i)),
               d, out + i);
  }
  for (int64_t i = whole(count); i < count; ++i) out[i] = x[i] * factor * gains[i];
}

}  // namespace tensorferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorferry {

HWY_EXPORT(softmax_row);
HWY_EXPORT(sigmoid_gate_row);
HWY_EXPORT(rms_normalize_row);

void softmax(float* values, int64_t count) { HWY_DYNAMIC_DISPATCH(softmax_row)(values, count); }

void sigmoid_gate(const float* x, const float* up, float* out, int64_t count, float linear,
                  float cubic) {
  HWY_DYNAMIC_DISPATCH(sigmoid_gate_row)(x, up, out, count, linear, cubic);
}

void rms_normalize(const float* x, const float* gains, float* out, int64_t count, double epsilon) {
  HWY_DYNAMIC_DISPATCH(rms_normalize_row)(x, gains, out, count, epsilon);
}

}  // namespace tensorferry
#endif
