#include "base/error.h"
#include "model/blocks/experts.h"
#include "model/blocks/hyper_connections.h"
#include "model/blocks/mlp.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

// A scanned block is one layer of each. The finer has an indexer, and windows that overlap.
constexpr int64_t kCoarseRatio = 128;
constexpr int64_t kFineRatio = 4;

int64_t compress_ratio_of(const Module& module, int64_t layer) {
  const int64_t place = layer - module.architecture().layers_before_cycles;
  if (module.model().form.scanned && place >= 0) return place % 2 == 0 ? kCoarseRatio : kFineRatio;
  const Strings ratios = module.settings().list("compress_ratios"_key);
  if (layer >= std::ssize(ratios) || !is_digits(ratios[layer]) || ratios[layer].size() > 9)
    fail("compress_ratios has no whole number for layer {}. Give one for each layer.", layer);
  return std::stoll(ratios[layer]);
}

void add_compressor(const Module& module, const Dim& head, int64_t ratio) {
  const Dim outputs{"kv", (ratio == kFineRatio ? 2 : 1) * head.size};
  module.dense("kv_proj", {module.embed()}, {outputs});
  module.dense("gate_proj", {module.embed()}, {outputs});
  module.vector("position_bias", {{"", ratio}, {"", outputs.size}});
  module.norm("kv_norm", head);
}

void add_compressed_attention(const Module& attention, const Heads& heads, int64_t ratio) {
  const Dim embed = attention.embed();
  const Dim rank = attention.size("q_lora_rank"_key, "q_lora");
  const Dim head{"kv", heads.head_dim, "head_dim"};
  const Dim groups = attention.size("o_groups"_key, "o_groups");
  const Dim out_rank = attention.size("o_lora_rank"_key, "o_lora_up_proj");
  attention.dense("wq_a", {embed}, {attention.size("q_lora_rank"_key, "q_lora_up_proj")});
  attention.norm("q_norm", rank);
  attention.dense("wq_b", {rank}, {{"q_heads", heads.query_heads, "base_num_query_heads"}, head});
  attention.dense("wkv", {embed}, {{"kv_heads", heads.kv_heads, "base_num_kv_heads"}, head});
  attention.norm("kv_norm", head);
  attention.vector("sinks", {{"", heads.query_heads}});
  attention.dense("o_a_proj", {groups, {"q_heads", heads.query_heads * head.size / groups.size}},
                  {out_rank});
  attention.dense("o_b_proj", {{"o_lora", groups.size * out_rank.size}}, {embed});
  if (ratio > kFineRatio) add_compressor(attention.under("hca_compressor"), head, ratio);
  if (ratio != kFineRatio) return;
  add_compressor(attention.under("csa_compressor"), head, ratio);
  const Module indexer = attention.under("csa_compressor.indexer");
  const Dim index_heads = indexer.size("indexer_n_heads"_key);
  const Dim index_head = indexer.size("indexer_head_dim"_key);
  add_compressor(indexer, index_head, ratio);
  indexer.dense("q_proj", {rank}, {{"", index_heads.size * index_head.size}});
  indexer.dense("weights_proj", {embed}, {index_heads});
}

void describe_hyper_head(const Module& root) {
  const Module head = root.under("decoder.hc_head");
  const Dim streams = head.size("mhc_expansion_rate"_key);
  head.vector("hc_fn", {{"activation_embed", streams.size * root.architecture().embed}, streams});
  head.vector("hc_base", {streams});
  head.vector("hc_scale", {{"", 1}});
}

void describe_deepseek4_layer(const Module& layer, const LayerSpec& spec, int64_t number) {
  layer.norm("pre_self_attention_layer_norm");
  add_hyper_connections(layer.under("mhc_attention"));
  add_compressed_attention(layer.under("self_attention"), spec.heads(),
                           compress_ratio_of(layer, number));
  layer.norm("post_self_attention_layer_norm");
  add_hyper_connections(layer.under("mhc_mlp"));
  const Module routed = layer.under("mlp.MoeBlock_0", "mlp");
  add_routed_experts(routed, *spec.experts);
  add_shared_experts(layer.under("mlp.shared_experts", "mlp.shared_experts"), *spec.experts);
  if (number < layer.architecture().layers_before_cycles) {
    make_state(routed.vector(
        "tid2eid", {layer.size("vocab_size"_key), layer.size("num_experts_per_tok"_key)}));
  } else if (layer.settings().flag("routed_bias"_key)) {
    make_state(routed.vector("gate.bias", {layer.size("num_experts"_key)}));
  }
}

void read_maxtext_deepseek4(const ModelSettings& settings, Architecture& a) {
  Experts experts = read_maxtext_experts(settings, ExpertSize::kOwn, a);
  experts.shared = settings.count("shared_experts"_key);
  experts.routing.bias = RouterBias::kNone;  // It is no parameter here.
  replace_mlps(a, experts);
  a.layers_before_cycles = std::min(a.depth(), settings.count("first_num_hash_layers"_key));
  a.cycle = 2;
}

}  // namespace

// Its first layers route by a table of token ids, and are never scanned.
Family deepseek4_family() {
  return {.title = "DeepSeek-V4",
          .maxtext = {.decoder_block = "deepseek4",
                      .read = read_maxtext_deepseek4,
                      .scan = {.kind = ScanLayout::kBlocksAfterPrefix},
                      .remat = {.one_kv_proj = true}},
          .describe_layer = describe_deepseek4_layer,
          .describe_extras = describe_hyper_head};
}

}  // namespace tensorferry
