// The real back end's experts. Tokens are sorted by expert, so each matrix is one grouped product
// that loads only the experts that a token reached.

#include <algorithm>
#include <numeric>

#include "forward/backends/real_backend.h"

namespace tensorferry {
namespace {

std::vector<int64_t> experts_in_row(const Value& rows, int64_t row, int64_t count,
                                    const Param& table) {
  std::vector<int64_t> chosen;
  for (const float expert : std::span(rows.data() + row * rows.width(), rows.width())) {
    if (!(expert >= 0 && expert < static_cast<float>(count))) {
      throw ShapeError("expert-count",
                       fmt::format("{} names expert {} of {}", table.tensor->name, expert, count),
                       "Convert again.", table.tensor->name);
    }
    chosen.push_back(static_cast<int64_t>(expert));
  }
  return chosen;
}

}  // namespace

void RealBackend::follow(const RealBackend* other, double slack) {
  leader_ = other;
  slack_ = slack;
}

Value RealBackend::grouped_product(const Value& x, const Shape& row_starts, const Param& kernel) {
  Product product{x, {0}};
  for (int64_t expert = 0; expert < kernel.experts; ++expert) {
    if (row_starts[expert] == row_starts[expert + 1]) continue;
    product.matrices.push_back(kernel.of_expert(expert));
    product.row_starts.push_back(row_starts[expert + 1]);
  }
  return once(product);
}

Value RealBackend::add_biases(const Value& x, const Shape& row_starts,
                              const std::optional<Param>& bias) {
  if (!bias) return x;
  Value out = make_value(x.tokens(), x.features());
  const int64_t width = x.width();
  for (int64_t expert = 0; expert < bias->experts; ++expert) {
    if (row_starts[expert] == row_starts[expert + 1]) continue;
    const std::vector<float> offsets = store_.read_vector(bias->of_expert(expert));
    for (int64_t row = row_starts[expert]; row < row_starts[expert + 1]; ++row) {
      std::transform(offsets.begin(), offsets.end(), x.data() + row * width,
                     out.data() + row * width, std::plus<>());
    }
  }
  return out;
}

// It clamps in place, so its operands must be copies of the products, which may be shared.
Value RealBackend::activate(const Value& gates, const Value& ups, const RoutedExperts& experts) {
  if (const auto limit = static_cast<float>(experts.experts->limit); limit > 0) {
    for (int64_t i = 0, count = element_count(gates.shape); i < count; ++i) {
      gates.data()[i] = std::min(gates.data()[i], limit);
      ups.data()[i] = std::clamp(ups.data()[i], -limit, limit);
    }
  }
  return gate(gates, ups, experts.activation);
}

void RealBackend::choose_experts(const Value& logits, const RoutedExperts& experts) {
  const int64_t per_token = experts.experts->per_token;
  const int64_t count = logits.width();
  const std::vector<float> bias =
      experts.router.bias ? store_.read_vector(*experts.router.bias) : std::vector<float>();
  const Value table = experts.hash_table ? embed(*experts.hash_table, 1) : Value();
  const Choices* led = leader_ == nullptr ? nullptr : &leader_->choices();
  const bool follows = led != nullptr && std::ssize(led->experts) == logits.tokens() * per_token &&
                       *std::max_element(led->experts.begin(), led->experts.end()) < count;
  choices_ = {};
  for (int64_t token = 0; token < logits.tokens(); ++token) {
    const std::span<const float> own(logits.data() + token * count, count);
    if (experts.hash_table) {
      route_by_table(own, experts_in_row(table, token, count, *experts.hash_table),
                     experts.experts->routing, choices_);
      continue;
    }
    const auto favoured = follows ? std::span(led->experts).subspan(token * per_token, per_token)
                                  : std::span<const int64_t>();
    route(own, bias, *experts.experts, favoured, slack_, choices_);
  }
}

Value RealBackend::run_experts(const Value& x, const Value& router_input,
                               const RoutedExperts& experts) {
  const int64_t width = x.width();
  const int64_t per_token = experts.experts->per_token;
  const Value logits = project(router_input, experts.router.kernel, {});
  const int64_t count = logits.width();
  choose_experts(logits, experts);
  if (experts.per_expert_scale) {
    const std::vector<float> scales = store_.read_vector(*experts.per_expert_scale);
    for (size_t i = 0; i < choices_.experts.size(); ++i)
      choices_.weights[i] *= scales[choices_.experts[i]];
  }
  std::vector<bool>& exercised = exercised_[experts.router.kernel.layer];
  exercised.resize(count);
  Shape row_starts(count + 1);
  for (const int64_t expert : choices_.experts) {
    ++row_starts[expert + 1];
    exercised[expert] = true;
  }
  std::partial_sum(row_starts.begin(), row_starts.end(), row_starts.begin());
  Shape rows;
  Shape next_row = row_starts;
  Value sorted = make_value(x.tokens() * per_token, {width});
  for (const int64_t expert : choices_.experts) {
    const int64_t token = std::ssize(rows) / per_token;
    rows.push_back(next_row[expert]++);
    float* row = sorted.data() + rows.back() * width;
    std::copy_n(x.data() + token * width, width, row);
    if (!experts.experts->routing.weighs_inputs) continue;
    const float weight = std::exchange(choices_.weights[rows.size() - 1], 1.0F);
    std::transform(row, row + width, row, [&](float value) { return value * weight; });
  }

  const int64_t inner = experts.down.kernel.inputs[0];
  Value ups = grouped_product(sorted, row_starts, experts.up.kernel);
  Value gates;
  if (experts.gate_place == GatePlace::kEvenColumns) {
    ups = add_biases(ups, row_starts, experts.up.bias);
    const Value pairs = ups.with_features({inner, 2});
    gates = slice(pairs, 0, 1).with_features({inner});
    ups = slice(pairs, 1, 1).with_features({inner});
  } else {
    const bool apart = experts.gate_place == GatePlace::kApart;
    gates = slice(apart ? grouped_product(sorted, row_starts, experts.gate.kernel) : ups, 0, inner);
    ups = slice(ups, apart ? 0 : ups.width() / 2, inner);
    gates = add_biases(gates, row_starts, experts.gate.bias);
    ups = add_biases(ups, row_starts, experts.up.bias);
  }
  sorted = {};
  Value results = grouped_product(activate(gates, ups, experts), row_starts, experts.down.kernel);
  gates = ups = {};
  results = add_biases(results, row_starts, experts.down.bias);

  Value out = make_value(x.tokens(), {width});
  over_tokens(out, [&](int64_t first, int64_t end) {
    std::fill(out.data() + first * width, out.data() + end * width, 0.0F);
    for (int64_t choice = first * per_token; choice < end * per_token; ++choice) {
      float* sum = out.data() + choice / per_token * width;
      const float* result = results.data() + rows[choice] * width;
      const float weight = choices_.weights[choice];
      for (int64_t i = 0; i < width; ++i) sum[i] += weight * result[i];
    }
  });
  return out;
}

}  // namespace tensorferry
