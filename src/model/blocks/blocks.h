#pragma once

#include "model/weights.h"

// The pieces that families are made of. Each adds its weights to the list.
namespace tensorferry {

inline constexpr const char* kMaxTextEmbedding = "token_embedder.embedding";
inline constexpr const char* kMaxTextFinalNorm = "decoder.decoder_norm.scale";
inline constexpr const char* kMaxTextHead = "decoder.logits_dense.kernel";
inline constexpr const char* kHfEmbedding = "model.embed_tokens.weight";
inline constexpr const char* kHfHead = "lm_head.weight";

// The embedding, the final norm, and the head unless it is tied.
void add_ends(WeightList& weights, Fold embedding, Fold norm);

// An RMS norm over the hidden size. The names are those of the modules.
void add_norm(WeightList& weights, const WeightList::Names& names, Fold fold = {});

// Grouped-query attention, with the biases, norms, gates and sinks that the model has.
void add_attention(WeightList& weights, const std::string& module, Fold query, Fold norm = {});

void add_gated_mlp(WeightList& weights, const std::string& module);
// `names` has what starts each role, and the two modules.
void add_gated_mlp(WeightList& weights, const WeightList::Names& names, const Dim& inner);

// The axes that are just one setting.
Dim embed_dim(const Architecture& architecture, const char* logical = "embed");
Dim query_heads_dim(const Architecture& architecture, const char* logical = "q_heads");
Dim kv_heads_dim(const Architecture& architecture);
Dim head_size_dim(const Architecture& architecture);
Dim mlp_dim(const Architecture& architecture);

// Norm, attention, norm, under the names that Llama's relatives share.
void add_llama_attention(WeightList& weights, Fold query = {},
                         const std::string& module = "self_attention");
// Those, and the MLP.
void add_llama_layer(WeightList& weights, Fold query);

}  // namespace tensorferry
