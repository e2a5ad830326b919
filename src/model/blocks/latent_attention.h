#pragma once

#include "config/hf_config.h"
#include "model/weights.h"

// DeepSeek's attention: its weights, and its sizes on both sides.
namespace tensorferry {

void add_latent_attention(WeightList& weights, const std::string& module);

void read_hf_latent(const HfConfig& config, Architecture& architecture);
void write_hf_latent(const Architecture& architecture, Json& config);
void read_maxtext_latent(const Settings& settings, Architecture& architecture);
void write_maxtext_latent(const Architecture& architecture, Overrides& out);

}  // namespace tensorferry
