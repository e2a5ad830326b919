#include "base/error.h"
#include "model/blocks/latent_attention.h"
#include "model/blocks/routed_and_shared.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

// Keys and values come up from the latent through a kernel each.
void add_lineage_mla(const Module& mla, const LatentAttention& latent) {
  const Dim heads{"q_heads", latent.heads, "base_num_query_heads"};
  const Dim query_rank{"q_lora", latent.q_lora_rank, "q_lora_rank"};
  const Dim kv_rank{"kv_lora", latent.kv_lora_rank, "kv_lora_rank"};
  const Dim value{"kv", latent.v_head_dim, "v_head_dim"};
  mla.kernel("q_down", {mla.embed()}, {{"", query_rank.size}});
  mla.vector("q_norm_scale", {{"norm", query_rank.size}});
  mla.kernel("q_up", {query_rank}, {heads, {"kv", latent.qk_head_dim()}});
  mla.kernel("kv_down", {mla.embed()}, {{"", kv_rank.size + latent.qk_rope_head_dim}});
  mla.vector("kv_norm_scale", {{"norm", kv_rank.size}});
  mla.kernel("k_up", {kv_rank}, {heads, {"kv", latent.qk_nope_head_dim, "qk_nope_head_dim"}});
  mla.kernel("v_up", {kv_rank}, {heads, value});
  mla.kernel("out", {heads, value}, {mla.embed()});
}

void add_lineage_mlp(const Module& mlp, const Dim& inner) {
  mlp.kernel("gate_0", {mlp.embed()}, {inner});
  mlp.kernel("gate_1", {mlp.embed()}, {inner});
  mlp.kernel("linear", {inner}, {mlp.embed()});
}

void describe_lineage_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  layer.vector("pre_attn_norm_scale", {layer.embed("norm")});
  add_lineage_mla(layer.under("mla"), *spec.latent());
  layer.vector("post_attn_norm_scale", {layer.embed("norm")});
  if (!spec.experts) return add_lineage_mlp(layer.under("mlp"), {"mlp", spec.mlp, "base_mlp_dim"});
  const Experts& experts = *spec.experts;
  const Module moe = layer.under("moe");
  const Dim each = Dim::slot(kExpertAxis, 0, experts.count);
  const Dim inner{"mlp_moe", experts.mlp, "base_moe_mlp_dim"};
  moe.dense("router", {moe.embed()}, {{"", experts.count, "num_experts"}});
  moe.kernel("routed.gate", {each, moe.embed("embed_moe")}, {inner.times(2)});
  moe.kernel("routed.linear", {each, inner}, {moe.embed("embed_moe")});
  add_lineage_mlp(moe.under("shared"),
                  Dim{"mlp", experts.shared, "shared_experts"}.times(experts.mlp));
}

void describe_lineage_extras(const Module& root) {
  const Architecture& a = root.architecture();
  if (a.experts() == nullptr) return;
  const Dim experts{"", a.experts()->count, "num_experts"};
  make_state(root.table("router_bias", {"", a.depth() - a.leading_dense_layers()}, experts));
  // More than the model has layers are refused once the extras are listed.
  for (int64_t k = 0; k < std::min(a.mtp_layers, a.depth()); ++k) {
    const Module mtp = root.under(fmt::format("mtp_{}", k));
    for (const char* norm :
         {"layer.ehproj.enorm_scale", "layer.ehproj.hnorm_scale", "final_norm_scale"})
      mtp.vector(norm, {mtp.embed("norm")});
    mtp.kernel("layer.ehproj.eh_proj", {mtp.embed().times(2)}, {mtp.embed("")});
    describe_lineage_layer(mtp.under("layer.sparse"), a.layers.back(), a.depth() + k);
    make_state(root.vector(fmt::format("mtp_router_bias_{}", k), {experts}));
  }
}

LayerSlot lineage_slot(const Model& model, int64_t layer) {
  const Architecture& a = model.architecture;
  LayerSlot slot = a.family->maxtext.scan.slot(a, model.variant, layer);
  slot.scanned = a.layers[layer].experts ? "sparse" : "dense";
  return slot;
}

void read_maxtext_lineage(const ModelSettings& settings, Architecture& a) {
  if (!settings.flag("scan_layers"_key))
    fail("MaxText builds use_lineage=true only scanned. Pass scan_layers=true.");
  a.tied = false;
  read_maxtext_latent(settings, a);
  read_routed_and_shared(settings, settings.count("first_num_dense_layers"_key), a);
}

}  // namespace

// DeepSeek-V3 in MaxText's experimental Lineage code, which has names of its own.
Family deepseek3_lineage_family() {
  return {.title = "DeepSeek-V3 Lineage",
          .maxtext = {.decoder_block = "deepseek",
                      .claims =
                          [](const ModelSettings& settings) {
                            return settings.flag("use_lineage"_key);
                          },
                      .read = read_maxtext_lineage,
                      .outer = {.embedding = "embed.table",
                                .final_norm = "head.final_norm_scale",
                                .head = "head.kernel",
                                .has_mtp_block = false,
                                .lists = {"mtp", "mtp_router_bias"}},
                      .scan = {.kind = ScanLayout::kDenseThenMoe,
                               .is_on_axis_0 = true,
                               .is_always_stacked = true,
                               .own_slot = lineage_slot},
                      .is_new_in_0_2_7 = true,
                      .size_keys = latent_size_keys()},
          .describe_layer = describe_lineage_layer,
          .describe_extras = describe_lineage_extras};
}

}  // namespace tensorferry
