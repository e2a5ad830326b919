#pragma once

#include "model/module.h"

namespace tensorferry {

// This folder has the blocks that families are made of. Each adds its weights to a `Module`, and
// translates its own settings and members of config.json.

inline constexpr const char* kMaxTextEmbedding = "token_embedder.embedding";
inline constexpr const char* kMaxTextFinalNorm = "decoder.decoder_norm.scale";
inline constexpr const char* kMaxTextHead = "decoder.logits_dense.kernel";
inline constexpr const char* kHfEmbedding = "model.embed_tokens.weight";
inline constexpr const char* kHfFinalNorm = "model.norm.weight";
inline constexpr const char* kHfHead = "lm_head.weight";

// The embedding, the final norm, and the head unless it is tied.
void add_embedding_and_head(const Module& root);

}  // namespace tensorferry
