#include "forward/backends/routing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/activations.h"

namespace tensorferry {
namespace {

std::vector<float> scores_of(std::vector<float> logits, const Routing& routing) {
  if (routing.scoring == "softmax") {
    softmax(logits.data(), std::ssize(logits));
  } else if (routing.scoring == "sqrtsoftplus") {
    for (float& logit : logits) logit = std::sqrt(softplus(logit));
  } else {
    std::transform(logits.begin(), logits.end(), logits.begin(), sigmoid);
  }
  return logits;
}

void add(std::span<const float> bias, std::vector<float>& values) {
  std::transform(bias.begin(), bias.end(), values.begin(), values.begin(), std::plus<>());
}

void rule_out_groups(const Routing& routing, std::vector<float>& merits) {
  if (routing.groups <= 1) return;
  const int64_t size = std::ssize(merits) / routing.groups;
  std::vector<float> group_merits(routing.groups);
  for (int64_t group = 0; group < routing.groups; ++group) {
    const auto members = std::span(merits).subspan(group * size, size);
    for (const int64_t judge : best_of(members, routing.group_score_top_k))
      group_merits[group] += members[judge];
  }
  const std::vector<int64_t> ranked = best_of(group_merits, routing.groups);
  for (const int64_t group : std::span(ranked).subspan(routing.groups_per_token)) {
    std::fill_n(merits.begin() + group * size, size, -INFINITY);
  }
}

void weigh_chosen(const std::vector<float>& scores, const std::vector<int64_t>& chosen,
                  const Routing& routing, Choices& choices) {
  float total = 1e-20F;
  for (const int64_t expert : chosen) total += scores[expert];
  for (const int64_t expert : chosen) {
    choices.experts.push_back(expert);
    choices.weights.push_back(scores[expert] / (routing.norm_topk_prob ? total : 1) *
                              static_cast<float>(routing.scaling));
  }
}

}  // namespace

std::vector<int64_t> best_of(std::span<const float> values, int64_t count) {
  std::vector<int64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  const auto rank = [&](int64_t i) {
    return std::pair(std::isnan(values[i]) ? INFINITY : values[i], -i);
  };
  count = std::min(count, std::ssize(order));
  std::partial_sort(order.begin(), order.begin() + count, order.end(),
                    [&](int64_t a, int64_t b) { return rank(a) > rank(b); });
  order.resize(count);
  return order;
}

void route_by_table(std::span<const float> logits, const std::vector<int64_t>& chosen,
                    const Routing& routing, Choices& choices) {
  weigh_chosen(scores_of({logits.begin(), logits.end()}, routing), chosen, routing, choices);
}

void route(std::span<const float> logits, std::span<const float> bias, const Experts& experts,
           std::span<const int64_t> favoured, double slack, Choices& choices) {
  const Routing& routing = experts.routing;
  std::vector<float> raw(logits.begin(), logits.end());
  if (routing.bias == RouterBias::kLogits) add(bias, raw);
  std::vector<float> scores = scores_of(raw, routing);

  const double squares = std::inner_product(raw.begin(), raw.end(), raw.begin(), 0.0);
  const auto bonus =
      static_cast<float>(slack * std::sqrt(squares / static_cast<double>(raw.size())));
  for (const int64_t expert : favoured) raw[expert] += bonus;
  std::vector<float> merits = favoured.empty() ? scores : scores_of(raw, routing);
  if (routing.bias == RouterBias::kChoice || routing.bias == RouterBias::kScores) add(bias, merits);
  if (routing.bias == RouterBias::kScores) add(bias, scores);
  rule_out_groups(routing, merits);

  weigh_chosen(scores, best_of(merits, experts.per_token), routing, choices);
}

}  // namespace tensorferry
