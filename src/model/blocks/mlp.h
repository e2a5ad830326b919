#pragma once

#include "model/module.h"

namespace tensorferry {

// The MLP, in the gated, fused or plain form that MaxText's settings ask for.

// `mlp` is the MLP's own module.
void add_mlp(const Module& mlp, const Dim& inner);
// The same for the experts that every token passes through, which are one wide MLP.
void add_shared_experts(const Module& mlp, const Experts& experts);

// That of most families: named `mlp` on both sides, and as wide as base_mlp_dim.
void add_plain_mlp(const Module& layer, const LayerSpec& spec);

}  // namespace tensorferry
