#include "model/blocks/attention.h"
#include "model/blocks/m3.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

// MaxText has no settings for these. A patch is 2 by 2 latents of 48 channels.
constexpr int64_t kWeaverPatch = int64_t{2} * 2 * 48;
constexpr int64_t kWeaverTimeChannels = 256;

// Text and the latents that are generated attend together, each through weights of its own.
void describe_weaver_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  for (const std::string pathway : {"", "gen"}) {
    const std::string ending = pathway.empty() ? "" : "_moe_" + pathway;
    layer.norm("input_layernorm" + ending);
    add_m3_attention(layer.under("self_attn"), *spec.grouped(), pathway);
    layer.norm("post_attention_layernorm" + ending);
    add_m3_mlp(layer.under("mlp" + ending), {"mlp", spec.mlp, "base_mlp_dim"}, pathway);
  }
}

void describe_weaver_extras(const Module& root) {
  const Dim patch{"patch", kWeaverPatch};
  root.biased_dense("proj_in", {patch}, {root.embed()});
  root.biased_dense("time_embedder.mlp_0", {{"time_embed", kWeaverTimeChannels}}, {root.embed()});
  root.biased_dense("time_embedder.mlp_2", {root.embed()}, {root.embed()});
  root.norm("norm_moe_gen");
  root.biased_dense("proj_out", {root.embed()}, {patch});
}

LayerSlot weaver_slot(const Model& model, int64_t layer) {
  return {fmt::format("layers_{}", layer), "scanned_layers", layer, model.architecture.depth()};
}

void read_maxtext_weaver(const ModelSettings& settings, Architecture& a) {
  set_qk_norm_if(a, settings.flag("use_qk_norm"_key));
  const bool has_biases = settings.flag("attention_bias"_key);
  set_attention_biases(a, has_biases, has_biases);
}

}  // namespace

// MaxText's WeaverOmniTransformer. It predicts latents, so it has no head.
Family weaver_diffuser_family() {
  return {.title = "Weaver diffuser",
          .maxtext = {.decoder_block = "weaver",
                      .read = read_maxtext_weaver,
                      .outer = {.embedding = m3_outer_names().embedding,
                                .final_norm = "norm.scale",
                                .head = nullptr,
                                .has_mtp_block = false,
                                .lists = {"layers"}},
                      .scan = {.root = "", .own_slot = weaver_slot},
                      .is_new_in_0_2_7 = true,
                      .has_other_modalities = true},
          .describe_layer = describe_weaver_layer,
          .describe_extras = describe_weaver_extras};
}

}  // namespace tensorferry
