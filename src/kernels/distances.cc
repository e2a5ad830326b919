#include "kernels/distances.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/distances.cc"
#include <hwy/foreach_target.h>
// These two must follow it.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorferry::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Doubles = hn::ScalableTag<double>;

HWY_INLINE hn::Vec<Doubles> load_doubles(const float* values) {
  return hn::PromoteTo(Doubles(), hn::LoadU(hn::Rebind<float, Doubles>(), values));
}

HWY_INLINE double total_of(hn::Vec<Doubles> sums) {
  return hn::GetLane(hn::SumOfLanes(Doubles(), sums));
}

HWY_INLINE hn::Vec<Doubles> weights_of(hn::Vec<Doubles> logits, double highest) {
  // Below this a weight would be subnormal, which is slow and changes no sum.
  constexpr double kLowestExponent = -700;
  const Doubles d;
  return hn::Exp(d, hn::Max(hn::Sub(logits, hn::Set(d, highest)), hn::Set(d, kLowestExponent)));
}

SquareSums sum_squares_of_row(const float* actual, const float* expected, int64_t count) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Doubles()));
  auto errors = hn::Zero(Doubles());
  auto sizes = errors;
  auto products = errors;
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    const auto a = load_doubles(actual + i);
    const auto e = load_doubles(expected + i);
    const auto gap = hn::Sub(a, e);
    errors = hn::MulAdd(gap, gap, errors);
    sizes = hn::MulAdd(e, e, sizes);
    products = hn::MulAdd(a, e, products);
  }
  SquareSums sums{total_of(errors), total_of(sizes), total_of(products)};
  for (; i < count; ++i) {
    const double a = actual[i];
    const double e = expected[i];
    sums.error += (a - e) * (a - e);
    sums.size += e * e;
    sums.product += a * e;
  }
  return sums;
}

SoftmaxSums sum_softmaxes_of_row(const LogitRange& actual, const LogitRange& expected,
                                 int64_t count) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Doubles()));
  auto actuals = hn::Zero(Doubles());
  auto expecteds = actuals;
  auto gaps = actuals;
  auto largest = actuals;
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    const auto a = load_doubles(actual.logits + i);
    const auto e = load_doubles(expected.logits + i);
    const auto weight = weights_of(e, expected.highest);
    const auto gap = hn::Sub(e, a);
    actuals = hn::Add(actuals, weights_of(a, actual.highest));
    expecteds = hn::Add(expecteds, weight);
    gaps = hn::MulAdd(weight, gap, gaps);
    // What Max makes of a NaN depends on the instruction set.
    largest = hn::IfThenElse(hn::Gt(hn::Abs(gap), largest), hn::Abs(gap), largest);
  }
  SoftmaxSums sums{total_of(actuals), total_of(expecteds), total_of(gaps),
                   hn::GetLane(hn::MaxOfLanes(Doubles(), largest))};
  for (; i < count; ++i) {
    const double weight = std::exp(expected.logits[i] - expected.highest);
    const double gap = static_cast<double>(expected.logits[i]) - actual.logits[i];
    sums.actual += std::exp(actual.logits[i] - actual.highest);
    sums.expected += weight;
    sums.weighted_gap += weight * gap;
    sums.largest_gap = std::max(sums.largest_gap, std::abs(gap));
  }
  return sums;
}

}  // namespace tensorferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorferry {

HWY_EXPORT(sum_squares_of_row);
HWY_EXPORT(sum_softmaxes_of_row);

SquareSums sum_squares(const float* actual, const float* expected, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(sum_squares_of_row)(actual, expected, count);
}

SoftmaxSums sum_softmaxes(const LogitRange& actual, const LogitRange& expected, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(sum_softmaxes_of_row)(actual, expected, count);
}

}  // namespace tensorferry
#endif
