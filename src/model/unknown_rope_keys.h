#pragma once

#include "base/notes.h"
#include "config/hf_config.h"
#include "model/architecture.h"

// What a config.json says of RoPE, beyond what an architecture holds.
namespace tensorferry {

// Qwen's keys for the axes of an image, which text does not use.
inline bool is_mrope_key(const std::string& key) { return key.starts_with("mrope_"); }

// The members of rope_scaling and rope_parameters that transformers' formulas do not use, such as
// attn_factor. Other engines may. Those of Gemma's and OLMo's sliding layers are under
// "sliding_attention".
Json unknown_rope_keys(const HfConfig& config);
// Those that still hold for a model that was imported with `config`, and now has `rope`.
Json unknown_rope_keys(const HfConfig& config, const Rope& rope);

// Puts them back in a config whose RoPE was written anew.
void keep_unknown_rope_keys(const HfConfig& before, const Rope& rope, Json& config, Notes& notes);

}  // namespace tensorferry
