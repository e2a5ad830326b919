#pragma once

#include <span>
#include <vector>

#include "model/architecture.h"

namespace tensorferry {

// Token by token, the experts that each is sent to and their weights.
struct Choices {
  std::vector<int64_t> experts;
  std::vector<float> weights;
};

// Adds one token's choices. The `favoured` experts' logits count as `slack` times the logits' root
// mean square higher when choosing, but not when weighing.
void route(std::span<const float> logits, std::span<const float> bias, const Experts& experts,
           std::span<const int64_t> favoured, double slack, Choices& choices);

}  // namespace tensorferry
