#include "validate/forward/logit_metrics.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/distances.h"

namespace tensorferry {

void DistanceSums::add(const Value& actual, const Value& expected) {
  const int64_t width = actual.width();
  for (size_t token = 0; token < errors_.size(); ++token) {
    const auto [error, size, product] =
        sum_squares(actual.data() + token * width, expected.data() + token * width, width);
    errors_[token] += error;
    sizes_[token] += size;
    products_ += product;
    actual_squares_ += error - size + 2 * product;
  }
}

Distance DistanceSums::result() const {
  double total = 0;
  for (size_t token = 0; token < errors_.size(); ++token) {
    // Anything is as far from zeros as zeros are from it.
    if (errors_[token] != 0) total += sizes_[token] == 0 ? 1 : errors_[token] / sizes_[token];
  }
  if (!std::isfinite(total) || !std::isfinite(products_)) return {INFINITY, 0};
  const double norms = std::sqrt(std::max(actual_squares_, 0.0) *
                                 std::accumulate(sizes_.begin(), sizes_.end(), 0.0));
  const double if_zero = total == 0 ? 1 : 0;
  return {std::sqrt(total / static_cast<double>(errors_.size())),
          norms > 0 ? std::clamp(products_ / norms, -1.0, 1.0) : if_zero};
}

Distance distance_between(const Value& actual, const Value& expected) {
  DistanceSums sums(actual.tokens());
  sums.add(actual, expected);
  return sums.result();
}

double LogitMetrics::Softmax::raise(double logit) {
  const double before = std::exchange(highest, std::max(highest, logit));
  const double factor = std::exp(before - highest);
  total *= factor;
  return factor;
}

void LogitMetrics::Softmax::note_top(const float* logits, int64_t first, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    if (top.size() == kTop) {
      const auto enters = [least = top.back().first](float logit) { return logit > least; };
      i = std::find_if(logits + i, logits + count, enters) - logits;
      if (i == count) return;
    }
    const auto place = std::find_if(top.begin(), top.end(),
                                    [&](const auto& entry) { return logits[i] > entry.first; });
    top.emplace(place, logits[i], first + i);
    if (top.size() > kTop) top.pop_back();
  }
}

double LogitMetrics::Softmax::log_total() const { return highest + std::log(total); }

double LogitMetrics::Token::kl() const {
  const double value = weighted_gap / expected.total - expected.log_total() + actual.log_total();
  return std::isfinite(value) ? std::max(value, 0.0) : INFINITY;
}

void LogitMetrics::add(int64_t first, const Value& actual, const Value& expected) {
  sums_.add(actual, expected);
  const int64_t width = actual.width();
  pool_.parallel_for(std::ssize(tokens_), [&](int64_t index, int) {
    Token& token = tokens_[index];
    const float* a = actual.data() + index * width;
    const float* e = expected.data() + index * width;
    token.actual.note_top(a, first, width);
    token.expected.note_top(e, first, width);
    token.actual.raise(token.actual.top[0].first);
    token.weighted_gap *= token.expected.raise(token.expected.top[0].first);
    const SoftmaxSums sums =
        sum_softmaxes({a, token.actual.highest}, {e, token.expected.highest}, width);
    token.actual.total += sums.actual;
    token.expected.total += sums.expected;
    token.weighted_gap += sums.weighted_gap;
    token.largest_difference = std::max(token.largest_difference, sums.largest_gap);
  });
}

void LogitMetrics::add_extra(const Value& actual) {
  const int64_t width = actual.width();
  for (size_t index = 0; index < tokens_.size(); ++index) {
    Softmax& extra = tokens_[index].extra;
    const float* logits = actual.data() + index * width;
    extra.raise(*std::max_element(logits, logits + width));
    for (int64_t i = 0; i < width; ++i) {
      extra.total += std::exp(logits[i] - extra.highest);
      extra_is_zero_ &= logits[i] == 0;
    }
  }
}

double LogitMetrics::max_kl() const {
  double largest = 0;
  for (const Token& token : tokens_) largest = std::max(largest, token.kl());
  return largest;
}

double LogitMetrics::mean_kl() const {
  double total = 0;
  for (const Token& token : tokens_) total += token.kl();
  return total / static_cast<double>(tokens_.size());
}

double LogitMetrics::largest_difference() const {
  double largest = 0;
  for (const Token& token : tokens_) largest = std::max(largest, token.largest_difference);
  return largest;
}

double LogitMetrics::extra_probability() const {
  double largest = 0;
  for (const Token& token : tokens_) {
    if (token.extra.total == 0) continue;
    largest =
        std::max(largest, 1 / (1 + std::exp(token.actual.log_total() - token.extra.log_total())));
  }
  return largest;
}

Facts LogitMetrics::facts() const {
  double first = 0;
  double shared = 0;
  for (const Token& token : tokens_) {
    const auto& theirs = token.expected.top;
    first += token.actual.top[0].second == theirs[0].second ? 1 : 0;
    for (const auto& ours : token.actual.top) {
      const bool in_both = std::any_of(theirs.begin(), theirs.end(), [&](const auto& entry) {
        return entry.second == ours.second;
      });
      shared += in_both ? 1 : 0;
    }
  }
  const auto count = static_cast<double>(tokens_.size());
  return {
      {"tokens", std::ssize(tokens_)},
      {"max_kl", max_kl()},
      {"mean_kl", mean_kl()},
      {"max_logit_difference", largest_difference()},
      {"logit_relative_error", distance().relative_error},
      {"top1_agreement", first / count},
      {"top10_agreement", shared / count / static_cast<double>(tokens_[0].expected.top.size())}};
}

}  // namespace tensorferry
