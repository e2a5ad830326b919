#include "model/blocks/attention.h"
#include "model/blocks/latent_attention.h"
#include "model/blocks/mlp.h"
#include "model/blocks/routed_and_shared.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

constexpr double kHy4LatentEpsilon = 1e-6;

// It weighs the streams before a block and after it. Unlike DeepSeek's, it does not mix them.
void add_hy4_hyper_connection(const Module& module) {
  const Dim streams = module.size("mhc_expansion_rate"_key);
  module.table("fn", {"activation_embed", streams.size * module.architecture().embed},
               streams.times(2));
  module.vector("base", {streams.times(2)});
  module.vector("scale", {{"", 2}});
}

void add_hy4_indexer(const Module& indexer) {
  const Dim heads = indexer.size("indexer_n_heads"_key, "q_heads");
  const Dim head = indexer.size("indexer_head_dim"_key, "kv");
  indexer.dense("wq_b", {indexer.size("q_lora_rank"_key, "q_lora")}, {heads, head});
  indexer.dense("wk", {indexer.embed()}, {head});
  indexer.layer_norm("k_norm", head);
  indexer.dense("weights_proj", {indexer.embed()}, {indexer.size("indexer_n_heads"_key)});
}

void describe_hy4_layer(const Module& layer, const LayerSpec& spec, int64_t number) {
  add_hy4_hyper_connection(layer.under("attn_hc"));
  add_llama_attention(layer, spec);
  const Module attention = layer.under("self_attention");
  const LatentAttention& latent = *spec.latent();
  attention.dense(
      "gate_proj", {layer.embed("embed_attn")},
      {{"q_heads", latent.heads, "base_num_query_heads"}, {"kv", latent.v_head_dim, "v_head_dim"}});
  attention.vector({Role::kSinks, "sinks", ""}, {{"", latent.heads}});
  // The rest of a cycle attends to the keys that its first layer chose.
  const Architecture& a = layer.architecture();
  const int64_t place = number - a.layers_before_cycles;
  if (layer.settings().flag("use_indexer"_key) && (place < 0 || place % a.cycle == 0))
    add_hy4_indexer(attention.under("indexer"));
  add_hy4_hyper_connection(layer.under("ffn_hc"));
  if (!spec.experts) return add_plain_mlp(layer, spec);
  add_routed_and_shared(layer.under("moe_block", "mlp"), *spec.experts);
}

void read_maxtext_hy4(const ModelSettings& settings, Architecture& a) {
  read_maxtext_latent(settings, a);
  for (LayerSpec& layer : a.layers) layer.latent()->epsilon = kHy4LatentEpsilon;
  a.cycle = settings.positive("inhomogeneous_layer_cycle_interval"_key);
  a.layers_before_cycles = std::min(a.depth(), settings.count("first_num_dense_layers"_key));
  if (settings.integer("num_experts"_key) > 1)
    read_routed_and_shared(settings, a.layers_before_cycles, a);
}

}  // namespace

// Gated latent attention with sinks and an indexer, between hyper-connections.
Family hy4_family() {
  std::vector<ModelKey> sizes = latent_size_keys();
  sizes.insert(sizes.end(),
               {"mhc_expansion_rate"_key, "indexer_n_heads"_key, "indexer_head_dim"_key});
  return {.title = "Hy4",
          .maxtext = {.decoder_block = "hy4",
                      .read = read_maxtext_hy4,
                      .scan = {.kind = ScanLayout::kBlocksAfterPrefix, .keeps_remainder = true},
                      .is_new_in_0_2_7 = true,
                      .size_keys = sizes,
                      .switch_keys = {"use_indexer"_key}},
          .describe_layer = describe_hy4_layer,
          .describe_extras = deepseek4_family().describe_extras};
}

}  // namespace tensorferry
