#pragma once

#include "model/family.h"

namespace tensorferry {

// What DeepSeek-V2 and its successors share: latent attention, and dense layers that are followed
// by layers with routed and shared experts. They differ in how they route.

// A family with all of that, for each to complete.
Family deepseek_base();

// `routing` is what the model's own code does, beside the scaling that the config gives.
void read_hf_deepseek(const HfConfig& config, Routing routing, bool rope_interleave,
                      Architecture& architecture);
void write_hf_deepseek(const Architecture& architecture, Json& config);

// The later models list their dense layers, and then the count of them is ignored.
inline constexpr const char* kMlpLayerTypes = "mlp_layer_types";
void read_hf_mlp_layer_types(const HfConfig& config, Architecture& architecture);
void write_hf_layer_types(const Architecture& architecture, Json& config);

// Sets the groups that the config names.
void read_hf_expert_groups(const HfConfig& config, Routing& routing);

}  // namespace tensorferry
