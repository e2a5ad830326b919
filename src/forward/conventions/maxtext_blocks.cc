#include "forward/conventions/maxtext_blocks.h"

#include <map>

namespace tensorferry {

const MaxTextBlock& maxtext_block(const std::string& decoder_block) {
  constexpr MaxTextBlock::Norms kGemmaNorms{.attention = "pre_self_attention_norm",
                                            .post_attention = "post_self_attention_norm",
                                            .mlp = "pre_ffw_norm",
                                            .post_mlp = "post_ffw_norm"};
  constexpr MaxTextBlock kQwenHybrid{
      .zero_centered_norms = true,
      .shards_norms = false,
      .norms = {.attention = "input_layernorm", .mlp = "post_attention_layernorm"},
      .attention = "attention.attention",
      .routed_experts = "mlp.routed_experts",
      .shared_experts = "mlp.shared_expert",
      .place_in_cycle = "layer",
      .stacks_a_cycle_of_one = true};
  constexpr MaxTextBlock kDeepSeek{.routed_experts = "DeepSeekMoeBlock_0.MoeBlock_0",
                                   .shared_experts = "DeepSeekMoeBlock_0.shared_experts",
                                   .stacks_dense_and_moe_apart = true};
  static const std::map<std::string, MaxTextBlock> blocks = {
      {"llama2", {.scales_scores = false}},
      {"mistral", {.scales_scores = false}},
      {"mixtral", {.scales_scores = false, .routed_experts = "MoeBlock_0"}},
      {"qwen2", {}},
      {"qwen3", {}},
      {"qwen3_moe", {.routed_experts = "moe_block"}},
      {"qwen3_next", kQwenHybrid},
      {"qwen3_5", kQwenHybrid},
      {"gemma2", {.scales_scores = false, .norms = kGemmaNorms, .pairs_layers = true}},
      {"gemma3", {.norms = kGemmaNorms, .place_in_cycle = "layers"}},
      {"gemma4",
       {.scales_scores = false,
        .norms = kGemmaNorms,
        .routed_experts = "mlp.moe_block.MoeBlock_0",
        .shared_experts = "mlp.moe_block.shared_experts",
        .scans_blocks = true}},
      {"gemma4_small", {.scales_scores = false, .norms = kGemmaNorms}},
      {"deepseek", kDeepSeek},
      {"glm5", kDeepSeek},
      {"deepseek4",
       {.routed_experts = "mlp.MoeBlock_0",
        .shared_experts = "mlp.shared_experts",
        .scans_after_prefix = true,
        .stacks_a_partial_cycle = true,
        .router_bias_is_state = true}},
      {"hy4",
       {.routed_experts = "moe_block.MoeBlock_0",
        .shared_experts = "moe_block.shared_experts",
        .scans_after_prefix = true,
        .router_bias_is_state = true,
        .joins_mixes = true}},
      {"kimi_linear",
       {.attention_gate = ".g_proj",
        .routed_experts = "mlp.routed_experts",
        .shared_experts = "mlp.shared_expert",
        .scans_after_prefix = true,
        .router_bias_is_state = true}},
      {"llama4",
       {.routed_experts = "Llama4MoEBlock_0.MoeBlock_0",
        .shared_experts = "Llama4MoEBlock_0.shared_experts",
        .place_in_cycle = "layers",
        .stacks_a_cycle_of_one = true}},
      {"gpt_oss",
       {.attention = "GptOssAttention", .routed_experts = "GptOssMlp", .place_in_cycle = "layers"}},
      {"olmo3",
       {.norms = {.post_attention = "post_self_attention_layer_norm",
                  .post_mlp = "post_mlp_layer_norm"},
        .attention = "attention",
        .place_in_cycle = "layers"}}};
  return blocks.at(decoder_block);
}

}  // namespace tensorferry
