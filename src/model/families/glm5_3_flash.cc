#include "model/blocks/delta_attention.h"
#include "model/blocks/m3.h"
#include "model/blocks/routed_and_shared.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

// MaxText has no settings for these.
constexpr LinearAttention kGlmFlashDeltaAttention{
    .key_heads = 64, .value_heads = 64, .key_dim = 128, .value_dim = 128, .conv_kernel_dim = 4};
constexpr int64_t kGlmFlashCycle = 4;
constexpr int64_t kGlmFlashPooledKeys = 4;

void add_glm_flash_norm(const Module& module, const std::string& name, Dim width) {
  width.logical = "norm";
  module.vector(name + ".weight", {width});
}

void add_glm_flash_hyper_connection(const Module& module) {
  const int64_t streams = module.size("mhc_expansion_rate"_key).size;
  const Dim mixes{"", (2 + streams) * streams};
  module.table("fn",
               module.size("mhc_expansion_rate"_key, "embed").times(module.architecture().embed),
               mixes);
  module.vector("base", {mixes});
  module.vector("scale", {{"", 3}});
}

void add_glm_flash_indexer(const Module& indexer, const Dim& query_rank) {
  const Dim head = indexer.size("indexer_head_dim"_key);
  indexer.dense("wq_b", {query_rank},
                {indexer.size("indexer_n_heads"_key, "heads").times(head.size)});
  indexer.dense("wk", {indexer.embed()}, {head});
  add_glm_flash_norm(indexer, "k_norm", head);
  indexer.bias("k_norm", {head});
  indexer.dense("weights_proj", {indexer.embed()}, {indexer.size("indexer_n_heads"_key)});
  indexer.table("index_kpool_compress_ape", {"", kGlmFlashPooledKeys}, head);
  indexer.table("index_kpool_compress_gate", head, indexer.embed());
}

void add_glm_flash_latent(const Module& module, const LatentAttention& latent) {
  const Dim heads{"heads", latent.heads};
  const Dim query_rank{"q_lora", latent.q_lora_rank, "q_lora_rank"};
  const Dim kv_rank{"kv_lora", latent.kv_lora_rank, "kv_lora_rank"};
  module.dense({Role::kQueryDown, "q_a_proj", ""}, {module.embed()}, {{"", query_rank.size}});
  add_glm_flash_norm(module, "q_a_layernorm", query_rank);
  module.dense({Role::kQueryUp, "q_b_proj", ""}, {query_rank}, {heads.times(latent.qk_head_dim())});
  module.dense({Role::kKvDown, "kv_a_proj_with_mqa", ""}, {module.embed()}, {{"", kv_rank.size}});
  add_glm_flash_norm(module, "kv_a_layernorm", kv_rank);
  module.dense({Role::kKvUp, "kv_b_proj", ""}, {kv_rank},
               {heads.times(latent.qk_nope_head_dim + latent.v_head_dim)});
  module.dense({Role::kOut, "o_proj", ""}, {heads.times(latent.v_head_dim)}, {module.embed()});
  if (module.settings().flag("use_indexer"_key))
    add_glm_flash_indexer(module.under("indexer"), query_rank);
}

// All of a layer but its hyper-connections, which the MTP layer lacks.
void add_glm_flash_blocks(const Module& layer, const LayerSpec& spec) {
  add_glm_flash_norm(layer, "input_layernorm", layer.embed());
  if (const LatentAttention* latent = spec.latent()) {
    add_glm_flash_latent(layer.under("self_attn"), *latent);
  } else {
    add_delta_attention(layer.under("self_attn"), *spec.linear(),
                        {.has_low_rank_gate = true, .is_m3 = true});
  }
  add_glm_flash_norm(layer, "post_attention_layernorm", layer.embed());
  const Module mlp = layer.under("mlp");
  if (!spec.experts) return add_m3_mlp(mlp, {"mlp", spec.mlp, "base_mlp_dim"});
  const Experts& experts = *spec.experts;
  add_m3_router(mlp, "gate.weight", experts);
  make_state(mlp.vector({Role(Role::kRouter).bias(), "gate.e_score_correction_bias", ""},
                        {{"", experts.count, "num_experts"}}));
  add_m3_experts(mlp.under("experts"), experts);
  add_m3_shared_expert(mlp.under("shared_experts"),
                       Dim{"mlp", experts.shared, "shared_experts"}.times(experts.mlp));
}

void describe_glm_flash_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_glm_flash_hyper_connection(layer.under("attn_hc"));
  add_glm_flash_hyper_connection(layer.under("ffn_hc"));
  add_glm_flash_blocks(layer, spec);
}

// It has no RoPE, which DeepSeek's must have.
LatentAttention read_glm_flash_latent(const ModelSettings& settings) {
  return {.heads = scaled_size(settings, "base_num_query_heads"_key),
          .q_lora_rank = settings.positive("q_lora_rank"_key),
          .kv_lora_rank = settings.positive("kv_lora_rank"_key),
          .qk_nope_head_dim = settings.positive("qk_nope_head_dim"_key),
          .v_head_dim = settings.positive("v_head_dim"_key),
          .epsilon = settings.number("normalization_layer_epsilon"_key)};
}

void describe_glm_flash_mtp(const Module& root) {
  const Architecture& a = root.architecture();
  if (a.mtp_layers == 0) return;
  const Module mtp = root.under("mtp");
  for (const char* norm : {"enorm", "hnorm", "shared_head_norm"})
    add_glm_flash_norm(mtp, norm, mtp.embed());
  mtp.dense({Role::kMtpProjection, "eh_proj", ""}, {mtp.embed().times(2)}, {mtp.embed("")});
  LayerSpec spec = a.layers.back();
  spec.attention = read_glm_flash_latent(root.settings());
  add_glm_flash_blocks(mtp, spec);
}

LayerSlot glm_flash_slot(const Model& model, int64_t layer) {
  const Architecture& a = model.architecture;
  const int64_t place = layer - a.layers_before_cycles;
  const int64_t cycles = (a.depth() - a.layers_before_cycles) / a.cycle;
  if (place < 0) return {.scanned = fmt::format("prefix_layers_{}", layer)};
  if (place / a.cycle == cycles)
    return {.scanned = fmt::format("suffix_layers_{}", place % a.cycle)};
  return {"", fmt::format("super_block.slot_{}", place % a.cycle), place / a.cycle, cycles};
}

void read_maxtext_glm_flash(const ModelSettings& settings, Architecture& a) {
  require_m3(settings);
  require_one_mtp_layer(a);
  a.tied = false;
  a.cycle = kGlmFlashCycle;
  a.layers_before_cycles = std::min(a.depth(), settings.count("first_num_dense_layers"_key));
  const LatentAttention latent = read_glm_flash_latent(settings);
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    a.layers[layer].attention = latent;
    if ((layer + 1) % a.cycle != 0) a.layers[layer].attention = kGlmFlashDeltaAttention;
  }
  read_routed_and_shared(settings, a.layers_before_cycles, a);
}

}  // namespace

// Three layers of delta attention to one of latent attention with an indexer. It is built by m3.
Family glm5_3_flash_family() {
  OuterNames outer = m3_outer_names();
  outer.lists = {"prefix_layers", "suffix_layers"};
  return {.title = "GLM-5.3-Flash",
          .maxtext = {.decoder_block = "llama2",
                      .claims =
                          [](const ModelSettings& settings) {
                            return settings.text("model_name"_key) == "glm5.3-flash";
                          },
                      .read = read_maxtext_glm_flash,
                      .outer = outer,
                      .scan = {.keeps_remainder = true,
                               .root = "",
                               .is_on_axis_0 = true,
                               .is_always_stacked = true,
                               .own_slot = glm_flash_slot},
                      .is_new_in_0_2_7 = true,
                      .size_keys = {"mhc_expansion_rate"_key, "indexer_n_heads"_key,
                                    "indexer_head_dim"_key}},
          .describe_layer = describe_glm_flash_layer,
          .describe_extras = describe_glm_flash_mtp};
}

}  // namespace tensorferry
