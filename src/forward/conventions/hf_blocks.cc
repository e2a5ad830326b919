#include "forward/conventions/hf_blocks.h"

#include <map>

namespace tensorferry {

const HfBlock& hf_block(const std::string& model_type) {
  constexpr HfBlock kGemma{.scales_embedding = true,
                           .zero_centered_norms = true,
                           .mlp_norm = "pre_feedforward_layernorm"};
  constexpr HfBlock kQwen35{
      .zero_centered_norms = true, .shards_norms = false, .splits_linear_inputs = true};
  constexpr HfBlock kDeepSeek{.shared_experts = "shared_experts"};
  static const std::map<std::string, HfBlock> blocks = {
      {"llama", {}},
      {"mistral", {}},
      {"mixtral",
       {.legacy_moe = "block_sparse_moe.",
        .expert_gate = "w1",
        .expert_up = "w3",
        .expert_down = "w2"}},
      {"qwen2", {}},
      {"qwen3", {}},
      {"qwen3_moe", {}},
      {"qwen3_next", {.zero_centered_norms = true, .shards_norms = false}},
      {"qwen3_5_moe_text", kQwen35},
      {"qwen3_5_text", kQwen35},
      {"gemma2", kGemma},
      {"gemma3_text", kGemma},
      {"gemma4_text",
       {.scales_embedding = true, .mlp_norm = kGemma.mlp_norm, .moe = "", .router = "router.proj"}},
      {"deepseek_v2", kDeepSeek},
      {"deepseek_v3", kDeepSeek},
      {"deepseek_v32", kDeepSeek},
      {"deepseek_v4", kDeepSeek},
      {"glm_moe_dsa", kDeepSeek},
      {"hy_v4", kDeepSeek},
      {"granitemoe", {.moe = "block_sparse_moe.", .router = "router"}},
      {"llama4_text",
       {.moe = "feed_forward.", .router = "router", .mlp = "feed_forward.", .rope_pairs = true}},
      {"kimi_linear",
       {.moe = "block_sparse_moe.",
        .shared_experts = "shared_experts",
        .expert_gate = "w1",
        .expert_up = "w3",
        .expert_down = "w2",
        .attention_gate = "self_attn.g_proj"}},
      {"qwen4_exp_text", kQwen35},
      {"qwen3_vl_text", {}},
      {"qwen3_vl_moe_text", {}},
      {"gpt_oss", {.router = "router", .router_bias = "bias", .interleaves_experts = true}},
      {"olmo3", {}}};
  return blocks.at(model_type);
}

}  // namespace tensorferry
