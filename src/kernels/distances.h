#pragma once

#include <cstdint>

// How far a row of float32 values is from the expected one. All sums are in double.
namespace tensorferry {

struct SquareSums {
  double error = 0;    // Of (actual - expected)^2.
  double size = 0;     // Of expected^2.
  double product = 0;  // Of actual * expected.
};
SquareSums sum_squares(const float* actual, const float* expected, int64_t count);

// Some of one token's logits, and a number that none of them exceeds.
struct LogitRange {
  const float* logits = nullptr;
  double highest = 0;
};

// What a KL divergence is made of. A logit's weight is exp(logit - highest).
struct SoftmaxSums {
  double actual = 0;    // Of its weights.
  double expected = 0;  // Likewise.
  // Of expected - actual, times the expected weight. It is finite only if every logit is.
  double weighted_gap = 0;
  double largest_gap = 0;  // In size.
};
SoftmaxSums sum_softmaxes(const LogitRange& actual, const LogitRange& expected, int64_t count);

}  // namespace tensorferry
