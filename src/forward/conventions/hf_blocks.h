#pragma once

#include "model/role.h"

namespace tensorferry {

// What transformers' code for one model_type does in a way of its own. The defaults are Llama's.
struct HfBlock {
  bool scales_embedding = false;
  bool zero_centered_norms = false;
  bool shards_norms = true;  // As MaxText would.
  const char* mlp_norm = "post_attention_layernorm";
  // Linear attention has four input projections, ordered by part, in place of two.
  bool splits_linear_inputs = false;

  const char* moe = "mlp.";          // What holds the router and the experts.
  const char* legacy_moe = nullptr;  // The same in files that transformers 4 saved.
  const char* router = "gate";
  const char* router_bias = "e_score_correction_bias";
  const char* shared_experts = "shared_expert";
  const char* expert_gate = "gate_proj";
  const char* expert_up = "up_proj";
  const char* expert_down = "down_proj";
  const char* mlp = "mlp.";
  const char* attention_gate = "self_attn.gate_proj";
  bool rope_pairs = false;
  // The experts are always fused, stored as they are multiplied, and with gate and up interleaved.
  bool interleaves_experts = false;
};

const HfBlock& hf_block(const std::string& model_type);

}  // namespace tensorferry
