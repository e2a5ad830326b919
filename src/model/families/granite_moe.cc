#include "model/blocks/attention.h"
#include "model/blocks/experts.h"
#include "model/blocks/m3.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

// It multiplies the attention scores. MaxText has no setting for it.
constexpr double kGraniteAttentionMultiplier = 0.015625;

void describe_granite_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  layer.vector({Role::kAttentionNorm, "input_layernorm.weight", ""}, {layer.embed("norm")});
  add_m3_attention(layer.under("self_attn"), *spec.grouped());
  layer.vector({Role::kMlpNorm, "post_attention_layernorm.weight", ""}, {layer.embed("norm")});
  const Module moe = layer.under("block_sparse_moe");
  add_m3_router(moe, "router.weight", *spec.experts);
  add_m3_experts(moe.under("experts"), *spec.experts);
}

void read_maxtext_granite(const ModelSettings& settings, Architecture& a) {
  require_m3(settings);
  const bool has_biases = settings.flag("attention_bias"_key);
  set_attention_biases(a, has_biases, has_biases);
  replace_mlps(a, read_maxtext_experts(settings, ExpertSize::kOwn, a));
  for (LayerSpec& layer : a.layers)
    layer.query_scalar = 1 / (kGraniteAttentionMultiplier * kGraniteAttentionMultiplier);
}

}  // namespace

// m3 picks a model by its name, so the decoder_block is only MaxText's default.
Family granite_moe_family() {
  return {.title = "Granite MoE",
          .maxtext = {.decoder_block = "llama2",
                      .claims =
                          [](const ModelSettings& settings) {
                            return settings.text("model_name"_key).starts_with("granite");
                          },
                      .read = read_maxtext_granite,
                      .outer = m3_outer_names(),
                      .scan = {.root = "", .is_on_axis_0 = true, .is_always_stacked = true},
                      .is_new_in_0_2_7 = true},
          .describe_layer = describe_granite_layer};
}

}  // namespace tensorferry
