#include "base/error.h"
#include "model/blocks/blocks.h"
#include "model/blocks/experts.h"
#include "model/families/blueprints.h"

namespace tensorferry {
namespace {

// A scanned block is one layer of each. The finer has an indexer, and windows that overlap.
constexpr int64_t kCoarseRatio = 128;
constexpr int64_t kFineRatio = 4;

int64_t hash_layers(const Settings& settings) {
  return std::max<int64_t>(0, settings.integer("first_num_hash_layers"));
}

int64_t ratio_of(const Model& model, int64_t layer) {
  if (const int64_t place = layer - hash_layers(model.settings); model.form.scanned && place >= 0) {
    return place % 2 == 0 ? kCoarseRatio : kFineRatio;
  }
  const Strings ratios = model.settings.list("compress_ratios");
  if (layer >= std::ssize(ratios) || !is_digits(ratios[layer]) || ratios[layer].size() > 9) {
    fail("compress_ratios has no whole number for layer {}. Give one for each layer.", layer);
  }
  return std::stoll(ratios[layer]);
}

// Mixes the residual streams before a block, and spreads its output over them after.
void add_hyper_connections(const Modules& module, const Model& model) {
  const Dim streams = module.size("mhc_expansion_rate");
  const Dim all{"activation_embed", streams.size * model.architecture.embed};
  Dims mixes = {streams, streams};
  if (model.settings.flag("enable_mhc_lite")) {
    if (streams.size > 8)
      fail("mhc_expansion_rate={} is too large for enable_mhc_lite. Lower it.", streams.size);
    mixes = {{"", 1}};
    for (int64_t k = 2; k <= streams.size; ++k) mixes[0].size *= k;
  }
  module.norm("mhc_norm", all);
  for (const std::string part : {"pre", "post", "res"}) {
    const Dims outputs = part == "res" ? mixes : Dims{streams};
    module.array(part + "_alpha",
                 {all, {"", outputs[0].size * (outputs.size() == 2 ? streams.size : 1)}});
    module.array(part + "_alpha_scale", {{"", 1}});
    module.array(part + "_beta", outputs);
  }
}

void add_compressor(const Modules& module, const Dim& embed, const Dim& head, int64_t ratio) {
  const Dim outputs{"kv", (ratio == kFineRatio ? 2 : 1) * head.size};
  module.dense("kv_proj", {embed}, {outputs});
  module.dense("gate_proj", {embed}, {outputs});
  module.array("position_bias", {{"", ratio}, {"", outputs.size}});
  module.norm("kv_norm", head);
}

void add_compressed_attention(const Modules& attention, const Architecture& a, int64_t ratio) {
  const Dim embed = embed_dim(a);
  const Dim rank = attention.size("q_lora_rank", "q_lora");
  const Dim head = head_size_dim(a);
  const Dim groups = attention.size("o_groups", "o_groups");
  const Dim out_rank = attention.size("o_lora_rank", "o_lora_up_proj");
  attention.dense("wq_a", {embed}, {attention.size("q_lora_rank", "q_lora_up_proj")});
  attention.norm("q_norm", rank);
  attention.dense("wq_b", {rank}, {query_heads_dim(a), head});
  attention.dense("wkv", {embed}, {kv_heads_dim(a), head});
  attention.norm("kv_norm", head);
  attention.array("sinks", {{"", a.query_heads}});
  attention.dense("o_a_proj", {groups, {"q_heads", a.query_heads * a.head_dim / groups.size}},
                  {out_rank});
  attention.dense("o_b_proj", {{"o_lora", groups.size * out_rank.size}}, {embed});
  if (ratio > kFineRatio) add_compressor(attention.under("hca_compressor"), embed, head, ratio);
  if (ratio != kFineRatio) return;
  add_compressor(attention.under("csa_compressor"), embed, head, ratio);
  const Modules indexer = attention.under("csa_compressor.indexer");
  const Dim index_heads = indexer.size("indexer_n_heads");
  const Dim index_head = indexer.size("indexer_head_dim");
  add_compressor(indexer, embed, index_head, ratio);
  indexer.dense("q_proj", {rank}, {{"", index_heads.size * index_head.size}});
  indexer.dense("weights_proj", {embed}, {index_heads});
}

// The first layers route by a table of token ids, and are never scanned.
class DeepSeek4 : public BlueprintFamily {
 public:
  DeepSeek4() : BlueprintFamily("DeepSeek-V4", "deepseek4") {}

  void describe_ends(WeightList& weights) const override {
    add_ends(weights, {}, {});
    const Modules head = Modules(weights).under("decoder.hc_head");
    const Dim streams = head.size("mhc_expansion_rate");
    head.array("hc_fn",
               {{"activation_embed", streams.size * weights.architecture().embed}, streams});
    head.array("hc_base", {streams});
    head.array("hc_scale", {{"", 1}});
  }

  void describe_layer(WeightList& weights, int64_t layer) const override {
    const Model& model = weights.model();
    const Architecture& a = model.architecture;
    const Modules own(weights);
    own.norm("pre_self_attention_layer_norm", embed_dim(a));
    add_hyper_connections(own.under("mhc_attention"), model);
    add_compressed_attention(own.under("self_attention"), a, ratio_of(model, layer));
    own.norm("post_self_attention_layer_norm", embed_dim(a));
    add_hyper_connections(own.under("mhc_mlp"), model);
    add_routed_experts(weights, {"mlp.MoeBlock_0"});
    add_gated_mlp(weights, {"shared_", "mlp.shared_experts", "mlp.shared_experts"},
                  {"mlp", a.experts->shared * a.experts->mlp});
    if (layer < hash_layers(model.settings)) {
      make_state(own.array("mlp.MoeBlock_0.tid2eid",
                           {own.size("vocab_size"), own.size("num_experts_per_tok")}));
    } else if (model.settings.flag("routed_bias")) {
      make_state(own.array("mlp.MoeBlock_0.gate.bias", {own.size("num_experts")}));
    }
  }

  LayerSlot slot(const Architecture& a, int64_t layer) const override {
    const std::string unscanned = fmt::format("layers_{}", layer);
    const int64_t place = layer - a.unstacked_layers;
    if (place < 0) return {unscanned, unscanned};
    return {unscanned, fmt::format("scanned_blocks.layers_{}", place % 2), place / 2,
            ceil_div(a.layers - a.unstacked_layers, 2), "scanned_blocks"};
  }

  void read_maxtext(const Settings& settings, Architecture& a) const override {
    read_experts_beside_mlp(settings, a);
    a.experts->routing.bias = RouterBias::kNone;  // It is no parameter here.
    a.unstacked_layers = std::min(a.layers, hash_layers(settings));
    a.cycle = 2;
  }
};

}  // namespace

const Family& deepseek4() {
  static const DeepSeek4 family;
  return family;
}

}  // namespace tensorferry
