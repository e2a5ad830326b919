#pragma once

#include "config/hf_config.h"
#include "model/module.h"

namespace tensorferry {

// Qwen's gated delta net: its weights, and its sizes on both sides.

// MaxText has two input projections, each ordered by key head. Hugging Face has the same two, or
// with `hf_splits` four that are ordered by part. `module` is the attention's own.
void add_linear_attention(const Module& module, const LinearAttention& linear, bool hf_splits);

std::vector<ModelKey> linear_size_keys();

// The two that read give it to all layers but the last of each cycle.
void read_hf_linear(const HfConfig& config, Architecture& architecture);
void write_hf_linear(const Architecture& architecture, Json& config);
void read_maxtext_linear(const ModelSettings& settings, Architecture& architecture);
void write_maxtext_linear(const Architecture& architecture, SettingsWriter& out);

}  // namespace tensorferry
