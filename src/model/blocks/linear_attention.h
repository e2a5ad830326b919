#pragma once

#include "config/hf_config.h"
#include "model/weights.h"

// Qwen's gated delta rule: its weights, and its sizes on both sides.
namespace tensorferry {

// MaxText has two input projections, each ordered by key head. Hugging Face has the same two, or
// with `hf_splits` four that are ordered by part.
void add_linear_attention(WeightList& weights, const std::string& module, bool hf_splits);

void read_hf_linear(const HfConfig& config, Architecture& architecture);
void write_hf_linear(const Architecture& architecture, Json& config);
void read_maxtext_linear(const Settings& settings, Architecture& architecture);
void write_maxtext_linear(const Architecture& architecture, Overrides& out);

}  // namespace tensorferry
