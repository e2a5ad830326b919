#pragma once

#include "models/weights.h"

// The pieces of the mixture-of-experts families.
namespace tensorferry {

void add_latent_attention(WeightList& weights, const std::string& module);

// The router and the routed experts.
void add_routed_experts(WeightList& weights, const std::string& module);

}  // namespace tensorferry
