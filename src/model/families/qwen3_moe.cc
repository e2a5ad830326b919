#include "base/json.h"
#include "model/blocks/attention.h"
#include "model/blocks/experts.h"
#include "model/blocks/sliding_window.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

void describe_qwen3_moe_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_llama_attention(layer, spec);
  add_routed_experts(layer.under("moe_block", "mlp"), *spec.experts);
}

void read_maxtext_qwen3_moe(const ModelSettings& settings, Architecture& a) {
  set_qk_norm_if(a, settings.flag("use_qk_norm"_key));
  replace_mlps(a, read_maxtext_experts(settings, ExpertSize::kOwn, a));
}

void read_hf_qwen3_moe(const HfConfig& config, Architecture& a) {
  set_qk_norm(a, QkNorm::kPerHead);
  const int64_t window =
      config.flag("use_sliding_window") ? config.positive("sliding_window", 0) : 0;
  for (LayerSpec& layer : a.layers) layer.window = window;
  Experts experts = read_hf_experts(config, ExpertSize::kOwn, a);
  experts.routing.norm_topk_prob = config.flag("norm_topk_prob");
  replace_mlps(a, experts);
}

// transformers 4 reads the first spelling of the count, and 5 saves the second.
void write_hf_qwen3_moe(const Architecture& a, Json& config) {
  qwen3_family().hf.write(a, config);
  write_hf_experts(*a.experts(), ExpertSize::kOwn, {"num_experts", "num_local_experts"}, config);
  config["norm_topk_prob"] = a.experts()->routing.norm_topk_prob;
}

}  // namespace

// Qwen3, with experts for its MLP.
Family qwen3_moe_family() {
  return {.title = "Qwen3-MoE",
          .maxtext = {.decoder_block = "qwen3_moe",
                      .read = read_maxtext_qwen3_moe,
                      .write = write_maxtext_experts,
                      .default_version = MaxTextVersion::kE591f30,
                      .has_fp8_scales = true},
          .hf = {.model_type = "qwen3_moe",
                 .causal_lm_class = "Qwen3MoeForCausalLM",
                 .defaults = {{"vocab_size", 151936},
                              {"hidden_size", 2048},
                              {"intermediate_size", 6144},
                              {"max_position_embeddings", 32768},
                              {"num_hidden_layers", 24},
                              {"num_attention_heads", 32},
                              {"num_key_value_heads", 4},
                              {"sliding_window", 4096},
                              {"num_experts_per_tok", 8},
                              {"moe_intermediate_size", 768}},
                 .default_num_experts = 128,
                 .read = read_hf_qwen3_moe,
                 .write = write_hf_qwen3_moe},
          .vllm = {.quantizes_router = true},
          .describe_layer = describe_qwen3_moe_layer,
          .disagreements = {{Property::kSlidingWindow, kMaxTextHasNoWindow}}};
}

}  // namespace tensorferry
