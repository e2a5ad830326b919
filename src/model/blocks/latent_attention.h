#pragma once

#include "config/hf_config.h"
#include "model/module.h"

namespace tensorferry {

// DeepSeek's multi-head latent attention (MLA): its weights, and its sizes on both sides.

// `module` is the attention's own.
void add_latent_attention(const Module& module, const LatentAttention& latent,
                          const char* gate = "gate_proj");

std::vector<ModelKey> latent_size_keys();

// The two that read give every layer this kind of attention.
void read_hf_latent(const HfConfig& config, bool rope_interleave, Architecture& architecture);
void write_hf_latent(const Architecture& architecture, Json& config);
void read_maxtext_latent(const ModelSettings& settings, Architecture& architecture);
void write_maxtext_latent(const Architecture& architecture, SettingsWriter& out);

}  // namespace tensorferry
