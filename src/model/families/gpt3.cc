#include "model/families/all.h"

namespace tensorferry {
namespace {

void describe_gpt3_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  const MaxTextForm& form = layer.model().form;
  const Dim embed = layer.embed();
  const Dims heads = {{"heads", spec.heads().query_heads, "base_num_query_heads"},
                      {"kv", spec.heads().head_dim, "head_dim"}};
  layer.layer_norm("pre_self_attention_norm", embed);
  if (form.fused_qkv) {
    layer.biased_dense("self_attention.qkv_proj", {embed}, {{"qkv", 3}, heads[0], heads[1]});
    layer.biased_dense("self_attention.out", heads, {embed});
  } else {
    layer.biased_attention("self_attention", embed, heads);
  }
  const Module mlp = layer.under("mlp");
  const Dim inner{"mlp", spec.mlp, "base_mlp_dim"};
  mlp.layer_norm("mlp_layer_norm", embed);
  for (const std::string& input : form.gated_mlp ? Strings{"wi_0", "wi_1"} : Strings{"wi"})
    mlp.biased_dense(input, {embed}, {inner});
  mlp.biased_dense("wo", {inner}, {embed});
}

void describe_final_bias(const Module& root) {
  root.bias("decoder.decoder_norm", {root.embed("norm")});
}

}  // namespace

// It has layer norms that are stored less one, and a bias on everything.
Family gpt3_family() {
  return {
      .title = "GPT-3",
      .maxtext = {.decoder_block = "gpt3",
                  .zero_centered_norms = true,
                  .lora_modules = "decoder/layers.*/(self_attention/(qkv_proj|out)|mlp/(wi|wo))",
                  .remat = {.attention_out = false}},
      .describe_layer = describe_gpt3_layer,
      .describe_extras = describe_final_bias};
}

}  // namespace tensorferry
