#pragma once

#include "model/module.h"

namespace tensorferry {

// Kimi's delta attention (KDA): linear attention whose state decays at a rate for each channel.

struct DeltaAttentionOptions {
  const char* out = "o_proj";
  bool has_low_rank_decay = true;
  bool has_low_rank_gate = false;
  // m3 has Hugging Face's convolutions and names, and sizes that no setting changes.
  bool is_m3 = false;
  const char* conv_key = "";
  const char* embed_axis = "embed";
  const char* heads_axis = "heads";
};

// `module` is the attention's own.
void add_delta_attention(const Module& module, const LinearAttention& linear,
                         const DeltaAttentionOptions& options);

// It has as many heads as the other layers' attention.
LinearAttention read_delta_attention(const ModelSettings& settings, ModelKey conv_key);

}  // namespace tensorferry
