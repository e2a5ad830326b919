#include "base/json.h"
#include "model/blocks/linear_attention.h"
#include "model/blocks/qwen_hybrid.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

void describe_qwen3_next_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_hybrid_layer(layer, spec, /*hf_splits=*/false);
}

void read_maxtext_qwen3_next(const ModelSettings& settings, Architecture& a) {
  read_maxtext_hybrid(settings, a);
  read_maxtext_hybrid_experts(settings, a);
}

void read_hf_qwen3_next(const HfConfig& config, Architecture& a) {
  read_hf_hybrid(config, a);
  read_hf_hybrid_experts(config, config.flag("norm_topk_prob", true), a);
}

void write_hf_qwen3_next(const Architecture& a, Json& config) {
  write_hf_hybrid(a, config);
  config["norm_topk_prob"] = a.experts()->routing.norm_topk_prob;
}

}  // namespace

Family qwen3_next_family() {
  return {.title = "Qwen3-Next",
          .maxtext = {.decoder_block = "qwen3_next",
                      .read = read_maxtext_qwen3_next,
                      .write = write_maxtext_hybrid,
                      .scan = {.kind = ScanLayout::kStackPerPlace,
                               .place_module = "layer",
                               .nests_since_0_2_7 = true},
                      .default_version = MaxTextVersion::kE591f30,
                      .norm_axis = "",
                      .zero_centered_norms = true,
                      .size_keys = linear_size_keys(),
                      .behaviour_keys = {"partial_rotary_factor"_key, "gdn_num_key_heads"_key},
                      .has_fp8_scales = true},
          .hf = {.model_type = "qwen3_next",
                 .causal_lm_class = "Qwen3NextForCausalLM",
                 .defaults = {{"vocab_size", 151936},
                              {"hidden_size", 2048},
                              {"intermediate_size", 5632},
                              {"num_hidden_layers", 48},
                              {"num_attention_heads", 16},
                              {"num_key_value_heads", 2},
                              {"head_dim", 256},
                              {"partial_rotary_factor", 0.25},
                              {"linear_conv_kernel_dim", 4},
                              {"linear_key_head_dim", 128},
                              {"linear_value_head_dim", 128},
                              {"linear_num_key_heads", 16},
                              {"linear_num_value_heads", 32},
                              {"num_experts_per_tok", 10},
                              {"moe_intermediate_size", 512},
                              {"shared_expert_intermediate_size", 512},
                              {"max_position_embeddings", 32768}},
                 .default_num_experts = 512,
                 .read = read_hf_qwen3_next,
                 .write = write_hf_qwen3_next,
                 .zero_centered_norms = true},
          .describe_layer = describe_qwen3_next_layer};
}

}  // namespace tensorferry
