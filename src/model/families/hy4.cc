#include <algorithm>

#include "base/json.h"
#include "model/blocks/attention.h"
#include "model/blocks/deepseek_layer.h"
#include "model/blocks/hyper_connections.h"
#include "model/blocks/indexer.h"
#include "model/blocks/latent_attention.h"
#include "model/blocks/mlp.h"
#include "model/blocks/routed_and_shared.h"
#include "model/families/all.h"
#include "model/maxtext_rope.h"

namespace tensorferry {
namespace {

constexpr double kHy4LatentEpsilon = 1e-6;
constexpr double kMaxTextHy4IndexerEpsilon = 1e-5;
constexpr int64_t kHy4Cycle = 4;

void describe_hy4_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_fused_hyper_connections(layer.under("attn_hc", "attn_hc"), Role::kOfAttention);
  add_llama_attention(layer, spec);
  if (spec.indexer)
    add_indexer(layer.under("self_attention", "self_attn"), spec, /*keeps_unused=*/false);
  add_fused_hyper_connections(layer.under("ffn_hc", "ffn_hc"), Role::kOfMlp);
  if (!spec.experts) return add_plain_mlp(layer, spec);
  add_routed_and_shared(layer.under("moe_block", "mlp"), *spec.experts);
}

// The rest of a cycle attends to the keys that its first layer chose.
std::vector<bool> hy4_full_indexer_layers(int64_t depth, int64_t first, int64_t cycle) {
  std::vector<bool> is_full(depth);
  for (int64_t layer = 0; layer < depth; ++layer)
    is_full[layer] = layer < first || (layer - first) % cycle == 0;
  return is_full;
}

void gate_latent_attention(Architecture& a) {
  for (LayerSpec& layer : a.layers) {
    layer.latent()->epsilon = kHy4LatentEpsilon;
    layer.latent()->gated = layer.latent()->sinks = true;
  }
}

void use_hy4_indexer(Indexer indexer, double epsilon, const std::vector<bool>& is_full,
                     Architecture& a) {
  indexer.rope_interleave = a.latent()->rope_interleave;
  indexer.rotates_end = true;
  indexer.epsilon = epsilon;
  use_indexer(indexer, is_full, a);
}

void read_maxtext_hy4(const ModelSettings& settings, Architecture& a) {
  read_maxtext_latent(settings, a);
  gate_latent_attention(a);
  a.cycle = settings.positive("inhomogeneous_layer_cycle_interval"_key);
  a.layers_before_cycles = std::min(a.depth(), settings.count("first_num_dense_layers"_key));
  a.hyper_connections = {settings.positive("mhc_expansion_rate"_key)};
  if (settings.integer("num_experts"_key) > 1)
    read_routed_and_shared(settings, a.layers_before_cycles, a);
  if (!settings.flag("use_indexer"_key)) return;
  use_hy4_indexer(read_maxtext_indexer(settings), kMaxTextHy4IndexerEpsilon,
                  hy4_full_indexer_layers(a.depth(), a.layers_before_cycles, a.cycle), a);
}

// The RoPE order stays that of MaxText's preset, since nothing shows which the weights need.
void write_maxtext_hy4(const Architecture& a, SettingsWriter& out) {
  deepseek3_family().maxtext.write(a, out);
  for (const ModelKey key : {"rope_interleave"_key, "rope_type"_key, "rope_factor"_key}) {
    if (a.global_layer().rope.type == "default") out.erase(key);
  }
  out.set("inhomogeneous_layer_cycle_interval"_key, a.cycle);
  out.set("mhc_expansion_rate"_key, a.hyper_connections->streams);
  if (a.indexer() != nullptr) write_maxtext_indexer(*a.indexer(), out);
  if (a.experts() != nullptr) out.set("mlp_activations_limit"_key, a.experts()->limit);
}

void read_hf_hy4(const HfConfig& config, Architecture& a) {
  deepseek3_family().hf.read(config, a);
  read_hf_mlp_layer_types(config, a);
  for (LayerSpec& layer : a.layers) {
    layer.latent()->rope_interleave = true;
    if (layer.experts) layer.experts->limit = config.number("swiglu_limit");
  }
  gate_latent_attention(a);
  a.hyper_connections = {config.positive("hc_mult"), 0, config.number("hc_eps"),
                         config.number("hc_magnitude")};
  const std::vector<bool> is_full = config.has("indexer_types")
                                        ? read_indexer_types(config, "indexer_types", a.depth())
                                        : hy4_full_indexer_layers(a.depth(), 1, kHy4Cycle);
  use_hy4_indexer(read_hf_indexer(config), a.epsilon, is_full, a);
  const int64_t first = a.layers_before_cycles = a.leading_dense_layers();
  a.cycle = 1;
  while (first + a.cycle < a.depth() && !is_full[first + a.cycle]) ++a.cycle;
  if (first + a.cycle >= a.depth()) a.cycle = std::max(a.cycle, kHy4Cycle);
}

void write_hf_hy4(const Architecture& a, Json& config) {
  deepseek3_2_family().hf.write(a, config);
  config.erase("rope_interleave");
  if (a.indexer() != nullptr) write_indexer_types(a, config);
  if (a.experts() != nullptr) config["swiglu_limit"] = a.experts()->limit;
  config.update({{"hc_mult", a.hyper_connections->streams},
                 {"hc_eps", a.hyper_connections->epsilon},
                 {"hc_magnitude", a.hyper_connections->magnitude}});
}

HfTraits hy4_hf_traits() {
  HfTraits hf = deepseek3_family().hf;
  hf.multimodal_model_type.clear();
  decltype(hf.defaults) own = {{"vocab_size", 120832},
                               {"hidden_size", 2816},
                               {"intermediate_size", 6912},
                               {"moe_intermediate_size", 768},
                               {"num_hidden_layers", 34},
                               {"num_attention_heads", 32},
                               {"max_position_embeddings", 262144},
                               {"rms_norm_eps", 1e-5},
                               {"routed_scaling_factor", 2.827},
                               {"n_group", 1},
                               {"topk_group", 1},
                               {"qk_nope_head_dim", 192},
                               {"v_head_dim", 256},
                               {"first_k_dense_replace", 1},
                               {"index_topk", 2048},
                               {"index_head_dim", 128},
                               {"index_n_heads", 16},
                               {"hc_mult", 4},
                               {"hc_magnitude", 2},
                               {"hc_eps", 1e-6},
                               {"swiglu_limit", 10}};
  own.merge(hf.defaults);
  return {.model_type = "hy_v4",
          .causal_lm_class = "HYV4ForCausalLM",
          .defaults = own,
          .default_num_experts = 256,
          .read = read_hf_hy4,
          .write = write_hf_hy4,
          .keys = {{Property::kLatentRopeOrder, "model_type"}},
          .published_names = {{".hc_attn_layer.hc_pre.hc_", ".attn_hc."},
                              {".hc_mlp_layer.hc_pre.hc_", ".ffn_hc."},
                              {".hc_head.hc_head_", ".hc_head.hc_"},
                              {".learnable_sink_param", ".sinks"},
                              {".self_attn.linear_gate.", ".self_attn.gate_proj."}},
          .saved_names = {{".hc_pre.hc_attn_layer.hc_", ".attn_hc."},
                          {".hc_pre.hc_mlp_layer.hc_", ".ffn_hc."},
                          {".hc_pre.hc_head.", ".hc_head."},
                          {".linear_gate.", ".gate_proj."}},
          .published = {.fused_hf_experts = true}};
}

}  // namespace

// Gated latent attention with sinks and an indexer, between hyper-connections.
Family hy4_family() {
  std::vector<ModelKey> sizes = latent_size_keys();
  sizes.insert(sizes.end(),
               {"mhc_expansion_rate"_key, "indexer_n_heads"_key, "indexer_head_dim"_key});
  return {
      .title = "Hy4",
      .maxtext = {.decoder_block = "hy4",
                  .read = read_maxtext_hy4,
                  .write = write_maxtext_hy4,
                  .scan = {.kind = ScanLayout::kBlocksAfterPrefix, .keeps_remainder = true},
                  .is_new_in_0_2_7 = true,
                  .size_keys = sizes,
                  .switch_keys = {"use_indexer"_key},
                  .behaviour_keys = {"indexer_topk"_key, "routed_scaling_factor"_key,
                                     "n_routing_groups"_key},
                  .keys = {{Property::kLatentRopeOrder, "rope_type and rope_interleave"}}},
      .hf = hy4_hf_traits(),
      .vllm = {.why_no_layout = "MaxText has no converter that says where vLLM keeps its indexer"},
      .describe_layer = describe_hy4_layer,
      .describe_extras = add_hyper_head,
      .disagreements = {{Property::kLatentRopeOrder,
                         "transformers rotates interleaved pairs in Hy4, and MaxText's preset "
                         "rotates halves of the same weights, so their results "
                         "differ. MaxText computes as transformers does with rope_type=yarn "
                         "rope_factor=1 rope_interleave=true."}}};
}

}  // namespace tensorferry
