// The real back end's convolution and gated delta rule, token by token.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "forward/backends/real_backend.h"
#include "kernels/activations.h"
#include "kernels/delta_rule.h"

namespace tensorferry {
namespace {

// Scales a head to a length of `length`.
void normalize(const float* head, float length, std::vector<float>& out) {
  constexpr float kEpsilon = 1e-6F;
  const float factor =
      length / std::sqrt(std::inner_product(head, head + out.size(), head, 0.0F) + kEpsilon);
  std::transform(head, head + out.size(), out.begin(), [&](float value) { return value * factor; });
}

}  // namespace

Value RealBackend::convolve(const Value& x, const Param& taps, int64_t dilation) {
  const int64_t width = x.width();
  const int64_t count = taps.inputs[0];
  std::vector<float> by_tap(count * width);
  store_.for_each_tile(taps, [&](const ParamStore::Tile& tile) {
    const float* stored = tile.load();
    for (int64_t tap = 0; tap < count; ++tap) {
      for (int64_t i = 0; i < tile.count; ++i) {
        by_tap[tap * width + tile.first + i] =
            stored[taps.outputs_first ? i * count + tap : tap * tile.count + i];
      }
    }
  });
  const int64_t kept = (count - 1) * dilation * width;
  std::vector<float>& recent = recent_[{taps.layer, taps.tensor}];
  std::vector<float> inputs = recent;
  inputs.resize(kept);
  inputs.insert(inputs.end(), x.data(), x.data() + x.tokens() * width);
  if (caches_) recent.assign(inputs.end() - kept, inputs.end());

  Value out = make_value(x.tokens(), {width});
  const std::vector<float> ones(width, 1);
  over_tokens(x, [&](int64_t first, int64_t end) {
    for (int64_t token = first; token < end; ++token) {
      float* sums = out.data() + token * width;
      std::fill_n(sums, width, 0.0F);
      for (int64_t tap = 0; tap < count; ++tap) {
        for (int64_t i = 0; i < width; ++i)
          sums[i] += by_tap[tap * width + i] * inputs[(token + tap * dilation) * width + i];
      }
      sigmoid_gate(sums, ones.data(), sums, width, 1, 0);
    }
  });
  return out;
}

Value RealBackend::delta_rule(const DeltaInputs& in) {
  const int64_t heads = in.value.shape[2];
  const int64_t key_heads = in.key.shape[2];
  const int64_t key_dim = in.key.shape[3];
  const int64_t value_dim = in.value.shape[3];
  const std::vector<float> log_decay = store_.read_vector(in.log_decay);
  const std::vector<float> step_bias = store_.read_vector(in.step_bias);
  const int64_t rates = in.step.width() / heads;
  const auto lower_bound = static_cast<float>(in.gate_lower_bound);
  std::vector<float> fresh;
  std::vector<float>& states = caches_ ? cache_[in.log_decay.layer].state : fresh;
  states.resize(heads * key_dim * value_dim);

  Value out = make_value(in.value.tokens(), in.value.features());
  store_.pool().parallel_for(heads, [&](int64_t head, int) {
    std::vector<float> query(key_dim);
    std::vector<float> key(key_dim);
    for (int64_t token = 0; token < out.tokens(); ++token) {
      const int64_t at = token * heads + head;
      const int64_t key_at = (token * key_heads + head / (heads / key_heads)) * key_dim;
      normalize(in.query.data() + key_at, 1 / std::sqrt(static_cast<float>(key_dim)), query);
      normalize(in.key.data() + key_at, 1, key);
      float* state = &states[head * key_dim * value_dim];
      float decay = 1;
      for (int64_t channel = 0; channel < rates; ++channel) {
        const float step = in.step.data()[at * rates + channel] + step_bias[head * rates + channel];
        const float rate = std::exp(log_decay[head]);
        const float factor =
            std::exp(lower_bound < 0 ? lower_bound * sigmoid(rate * step) : -rate * softplus(step));
        if (rates == 1) decay = factor;
        for (int64_t i = 0; rates > 1 && i < value_dim; ++i)
          state[channel * value_dim + i] *= factor;
      }
      delta_step({query.data(), key.data(), in.value.data() + at * value_dim, decay,
                  sigmoid(in.strength.data()[at])},
                 state, key_dim, value_dim, out.data() + at * value_dim);
    }
  });
  return out;
}

}  // namespace tensorferry
