#pragma once

#include <vector>

#include "forward/backends/backend.h"
#include "forward/backends/thread_pool.h"
#include "report/finding.h"

namespace tensorferry {

// How far two activations are apart. Each token counts alike, so that the few huge ones of a
// trained model do not hide the rest.
struct Distance {
  double relative_error = 0;  // The root mean square of the tokens' own.
  double cosine = 1;          // Of everything at once.
};

class DistanceSums {
 public:
  explicit DistanceSums(int64_t tokens) : errors_(tokens), sizes_(tokens) {}
  // Some of the features of every token. Both have the same shape.
  void add(const Value& actual, const Value& expected);
  // Infinite where either side is not finite.
  Distance result() const;

 private:
  std::vector<double> errors_;
  std::vector<double> sizes_;
  double products_ = 0;
  double actual_squares_ = 0;
};

Distance distance_between(const Value& actual, const Value& expected);

// Reduces two sides' logits range by range, so that neither is ever held whole.
class LogitMetrics {
 public:
  static constexpr size_t kTop = 10;

  LogitMetrics(int64_t tokens, ThreadPool& pool) : tokens_(tokens), sums_(tokens), pool_(pool) {}
  void add(int64_t first, const Value& actual, const Value& expected);
  // Ids that only the subject has.
  void add_extra(const Value& actual);

  double max_kl() const;
  double mean_kl() const;
  double largest_difference() const;
  Distance distance() const { return sums_.result(); }
  // The most probability that any token gives to the extra ids.
  double extra_probability() const;
  bool extra_is_zero() const { return extra_is_zero_; }
  Facts facts() const;

 private:
  // A softmax's denominator, and the best ids so far.
  struct Softmax {
    double highest = -1e300;
    double total = 0;
    std::vector<std::pair<float, int64_t>> top;

    // Rescales if this is a new highest logit, and returns the factor.
    double raise(double logit);
    void note_top(const float* logits, int64_t first, int64_t count);
    double log_total() const;
  };
  struct Token {
    Softmax actual;
    Softmax expected;
    Softmax extra;
    double weighted_gap = 0;
    double largest_difference = 0;

    double kl() const;
  };

  std::vector<Token> tokens_;
  DistanceSums sums_;
  ThreadPool& pool_;
  bool extra_is_zero_ = true;
};

}  // namespace tensorferry
