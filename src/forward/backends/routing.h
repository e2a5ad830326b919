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

// The positions of the `count` highest. The first wins a tie, and NaN wins all, so that it spreads.
std::vector<int64_t> best_of(std::span<const float> values, int64_t count);

// Adds the choices of one token whose experts a table has named.
void route_by_table(std::span<const float> logits, const std::vector<int64_t>& chosen,
                    const Routing& routing, Choices& choices);

// Adds one token's choices. The `favoured` experts' logits count as `slack` times the logits' root
// mean square higher when choosing, but not when weighing.
void route(std::span<const float> logits, std::span<const float> bias, const Experts& experts,
           std::span<const int64_t> favoured, double slack, Choices& choices);

}  // namespace tensorferry
