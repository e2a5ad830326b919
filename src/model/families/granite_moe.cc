#include <cmath>

#include "base/json.h"
#include "model/blocks/attention.h"
#include "model/blocks/experts.h"
#include "model/blocks/m3.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

// MaxText has no settings for these. The first multiplies the attention scores.
constexpr double kGraniteAttentionMultiplier = 0.015625;
constexpr Multipliers kGraniteMultipliers{12, 0.22, 6};

void describe_granite_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  const auto add_norm = [&](Role::Kind role, const char* name) {
    layer.vector({role, name, name}, {layer.embed("norm")});
  };
  add_norm(Role::kAttentionNorm, "input_layernorm.weight");
  add_m3_attention(layer.under("self_attn", "self_attn"), *spec.grouped());
  add_norm(Role::kMlpNorm, "post_attention_layernorm.weight");
  const Module moe = layer.under("block_sparse_moe", "block_sparse_moe");
  add_m3_router(moe, "router.weight", *spec.experts);
  add_m3_experts(moe.under("experts", "experts"), *spec.experts);
}

void multiply_scores(double multiplier, Architecture& a) {
  for (LayerSpec& layer : a.layers) layer.query_scalar = 1 / (multiplier * multiplier);
}

// m3 scales no RoPE.
void read_maxtext_granite(const ModelSettings& settings, Architecture& a) {
  require_m3(settings);
  const bool has_biases = settings.flag("attention_bias"_key);
  set_attention_biases(a, has_biases, has_biases);
  replace_mlps(a, read_maxtext_experts(settings, ExpertSize::kOwn, a));
  multiply_scores(kGraniteAttentionMultiplier, a);
  a.multipliers = kGraniteMultipliers;
  for (LayerSpec& layer : a.layers) layer.rope = {layer.rope.base};
}

void write_maxtext_granite(const Architecture& a, SettingsWriter& out) {
  write_maxtext_experts(a, out);
  out.set("attention_bias"_key, a.global_layer().grouped()->qkv_bias);
  out.erase("normalize_embedding_logits"_key);
}

void read_hf_granite(const HfConfig& config, Architecture& a) {
  set_attention_biases(a, config.flag("attention_bias"), config.flag("attention_bias"));
  replace_mlps(a, read_hf_experts(config, ExpertSize::kOfMlp, a));
  multiply_scores(config.number("attention_multiplier", 1), a);
  a.multipliers = {config.number("embedding_multiplier", 1),
                   config.number("residual_multiplier", 1), config.number("logits_scaling", 1)};
}

void write_hf_granite(const Architecture& a, Json& config) {
  write_hf_experts(*a.experts(), ExpertSize::kOfMlp, {"num_local_experts"}, config);
  config.update({{"attention_bias", a.global_layer().grouped()->qkv_bias},
                 {"attention_multiplier", 1 / std::sqrt(a.global_layer().query_scalar)},
                 {"embedding_multiplier", a.multipliers.embedding},
                 {"residual_multiplier", a.multipliers.residual},
                 {"logits_scaling", a.multipliers.logits_scaling}});
}

}  // namespace

// m3 picks a model by its name, so the decoder_block is only MaxText's default.
Family granite_moe_family() {
  return {
      .title = "Granite MoE",
      .maxtext = {.decoder_block = "llama2",
                  .claims =
                      [](const ModelSettings& settings) {
                        return settings.text("model_name"_key).starts_with("granite");
                      },
                  .read = read_maxtext_granite,
                  .write = write_maxtext_granite,
                  .outer = m3_outer_names(),
                  .scan = {.root = "", .is_on_axis_0 = true, .is_always_stacked = true},
                  .is_new_in_0_2_7 = true,
                  .is_m3 = true},
      .hf = {.model_type = "granitemoe",
             .causal_lm_class = "GraniteMoeForCausalLM",
             .defaults = {{"vocab_size", 32000},
                          {"hidden_size", 4096},
                          {"intermediate_size", 11008},
                          {"max_position_embeddings", 2048},
                          {"num_hidden_layers", 32},
                          {"num_attention_heads", 32},
                          {"num_experts_per_tok", 2}},
             .default_num_experts = 8,
             .read = read_hf_granite,
             .write = write_hf_granite,
             .keys = {{Property::kQueryScalar, "attention_multiplier"}},
             .published_names = {{".input_linear.weight", ".experts.gate_up_proj"},
                                 {".output_linear.weight", ".experts.down_proj"},
                                 {".router.layer.weight", ".router.weight"}},
             .published = {.fused_hf_experts = true}},
      .vllm = {.why_no_layout = "MaxText has no converter that says where vLLM keeps its experts"},
      .describe_layer = describe_granite_layer};
}

}  // namespace tensorferry
