#pragma once

#include "base/shape.h"
#include "config/hf_config.h"
#include "model/module.h"

namespace tensorferry {

// Qwen's multimodal RoPE turns the pairs of a head by a token's time, row or column. Text has the
// same position in all three.

void read_maxtext_mrope(const ModelSettings& settings, Architecture& architecture);
void write_maxtext_mrope(const Architecture& architecture, SettingsWriter& out);
// `usual` is transformers' default for this model.
void read_hf_mrope(const HfConfig& config, const Shape& usual, Architecture& architecture);
inline Shape qwen3_5_mrope_section() { return {11, 11, 10}; }
// After the other RoPE settings.
void write_hf_mrope(const Architecture& architecture, Json& config);

}  // namespace tensorferry
