#pragma once

#include "model/weights.h"

// Tunix's models hold the very numbers that transformers' do, under other names and with the axes
// in another order. So they are a variant of the Hugging Face side, and no family describes them.
namespace tensorferry {

inline constexpr const char* kTunixEmbedding = "embedder.input_embedding";
inline constexpr const char* kTunixHead = "lm_head.w";

// Gives each weight's Hugging Face location Tunix's name, shape and placement. Names are tree paths
// without `.value`. Refuses a weight that Tunix has no place for.
void spell_for_tunix(const Model& model, std::vector<Weight>& weights);

// Tunix's Gemma 4 has tensors for keys and values even in a layer that takes them from an earlier
// one. This maps each such name to that of the earlier layer's tensor.
std::map<std::string, std::string> unused_tunix_tensors(const Architecture& architecture);

}  // namespace tensorferry
