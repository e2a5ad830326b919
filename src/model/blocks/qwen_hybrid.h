#pragma once

#include "config/hf_config.h"
#include "model/module.h"

namespace tensorferry {

// What Qwen3-Next and Qwen3.5 share: a cycle of linear attention layers that ends in one with gated
// full attention, zero-centred norms, and either an MLP or experts with a gated shared one.

// `hf_splits` is as for `add_linear_attention`.
void add_hybrid_layer(const Module& layer, const LayerSpec& spec, bool hf_splits);

void read_hf_hybrid(const HfConfig& config, Architecture& architecture);
void write_hf_hybrid(const Architecture& architecture, Json& config);
void read_maxtext_hybrid(const ModelSettings& settings, Architecture& architecture);
void write_maxtext_hybrid(const Architecture& architecture, SettingsWriter& out);

// These give every layer the experts.
void read_hf_hybrid_experts(const HfConfig& config, bool norm_topk_prob,
                            Architecture& architecture);
void read_maxtext_hybrid_experts(const ModelSettings& settings, Architecture& architecture);

}  // namespace tensorferry
