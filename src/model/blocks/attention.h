#pragma once

#include "model/module.h"

namespace tensorferry {

// Multi-head and grouped-query attention.

struct AttentionOptions {
  std::string maxtext = "self_attention";
  Fold query_fold;
  Fold norm_fold;
  // The settings that size this layer's heads.
  const char* kv_heads_key = "base_num_kv_heads";
  const char* head_dim_key = "head_dim";
  std::optional<Dim> outputs;  // If they are not of the hidden size.
};

// With the biases, norms, gates and sinks that it has.
void add_attention(const Module& layer, const GroupedAttention& attention,
                   const AttentionOptions& options = {});

// MaxText's Llama, Mistral and Gemma 2 do not scale the scores, so the queries carry the scale.
inline Fold query_scale_of(const LayerSpec& spec) { return Fold::over_root_of(spec.query_scalar); }

// Norm, attention of any kind but linear, and norm, under the names that Llama's relatives share.
void add_llama_attention(const Module& layer, const LayerSpec& spec,
                         const AttentionOptions& options = {});

// These change the grouped attention of every layer.
void set_qk_norm(Architecture& architecture, QkNorm norm);
void set_qk_norm_if(Architecture& architecture, bool has_norm);
void set_attention_biases(Architecture& architecture, bool of_qkv, bool of_out);

}  // namespace tensorferry
