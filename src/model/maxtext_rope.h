#pragma once

#include "config/settings/model_key.h"
#include "model/layer_spec.h"

namespace tensorferry {

// MaxText's RoPE settings, to a `Rope` and back.

Rope read_maxtext_rope(const ModelSettings& settings);
// `base` holds the settings that these are laid over.
void write_maxtext_rope(const Rope& rope, const ModelSettings& base, SettingsWriter& out);

// MaxText also goes by the model's name, so llama3.3-70b gets neither the scaling nor the pairs.
bool uses_llama_rope(const ModelSettings& settings);
// Whether neighbours rotate together, not the two halves of a head.
bool rotates_pairs(const ModelSettings& settings);

}  // namespace tensorferry
