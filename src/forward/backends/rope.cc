#include "forward/backends/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tensorferry {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// How much of the scaling a pair takes: 0 keeps its frequency, 1 divides it by the factor.
double scaled_share(const Rope& rope, double pair, double frequency, double head_dim) {
  if (rope.type == "linear" || rope.type == kProportionalRope) return 1;
  const auto& scaling = rope.scaling;
  const double original = scaling.at("original_max_position_embeddings");
  if (rope.type == "llama3") {
    const double turns = original * frequency / kTurn;
    const double high = scaling.at("high_freq_factor");
    return std::clamp((high - turns) / (high - scaling.at("low_freq_factor")), 0.0, 1.0);
  }
  const auto pair_that_turns = [&](const char* key) {
    return head_dim * std::log(original / (scaling.at(key) * kTurn)) / (2 * std::log(rope.base));
  };
  const bool whole = scaling.at("truncate") != 0;
  const double fast = pair_that_turns("beta_fast");
  const double slow = pair_that_turns("beta_slow");
  const double low = std::max(whole ? std::floor(fast) : fast, 0.0);
  const double high = std::min(whole ? std::ceil(slow) : slow, head_dim - 1);
  return std::clamp((pair - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
}

}  // namespace

bool is_implemented(const Rope& rope) {
  return is_one_of(rope.type, {"default", "linear", "llama3", "yarn", kProportionalRope});
}

std::vector<double> rope_frequencies(const Rope& rope, int64_t head_dim) {
  const auto width = static_cast<double>(head_dim);
  std::vector<double> frequencies(head_dim / 2);
  const double share_that_turns = rope.type == kProportionalRope ? rope.partial_rotary_factor : 1;
  for (size_t i = 0; i < static_cast<size_t>(share_that_turns * width) / 2; ++i) {
    const auto pair = static_cast<double>(i);
    // Rounded step by step as transformers does, since a long input magnifies the last bit.
    const auto period =
        static_cast<float>(std::pow(rope.base, static_cast<float>(2 * pair / width)));
    double& frequency = frequencies[i] = 1 / period;
    if (rope.scaling.empty()) continue;
    const double share = scaled_share(rope, pair, frequency, width);
    frequency *= 1 - share + share / rope.scaling.at("factor");
  }
  return frequencies;
}

double rope_gain(const Rope& rope) {
  return rope.type == "yarn" ? rope.scaling.at("attention_factor") : 1;
}

}  // namespace tensorferry
