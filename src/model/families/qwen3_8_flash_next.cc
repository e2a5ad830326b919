#include "base/error.h"
#include "model/blocks/linear_attention.h"
#include "model/blocks/m3.h"
#include "model/blocks/ngram_tables.h"
#include "model/blocks/qwen_hybrid.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

// All the residual streams, side by side.
Dim flash_next_streams(const Module& module) {
  return module.size("hc_count"_key).times(module.architecture().embed);
}

// Mixes the streams into one input. Around a block, it also spreads the output over them.
void add_gated_residual(const Module& module, bool has_block) {
  const Dim streams = flash_next_streams(module);
  const Dim rank = module.size("hc_lowrank"_key);
  module.norm("hc_norm", streams);
  module.dense("input_mix_weight_down", {streams}, {rank});
  module.dense("input_mix_weight_up", {rank}, {streams});
  if (has_block) module.dense("block_inject_weight", {streams}, {module.size("hc_count"_key)});
}

// Unlike Qwen3.5's, it has Hugging Face's four input projections.
void add_flash_next_delta_net(const Module& module, const LinearAttention& linear) {
  const Dim embed = module.embed();
  const Dim heads{"", linear.value_heads, "gdn_num_value_heads"};
  const Dim values{"gdn_head", linear.values()};
  const Dim channels{"gdn_head", 2 * linear.keys() + linear.values()};
  module.dense({Role::kLinearQkv, "in_proj_qkv", ""}, {embed}, {channels});
  module.dense({Role::kLinearZ, "in_proj_z", ""}, {embed}, {values});
  module.dense({Role::kLinearB, "in_proj_b", ""}, {embed}, {heads});
  module.dense({Role::kLinearA, "in_proj_a", ""}, {embed}, {heads});
  module.array({Role::kLinearConvolution, "conv1d.kernel", ""},
               {{"", linear.conv_kernel_dim, "gdn_conv_kernel_dim"}, {"", 1}, channels},
               {{2}, {1}, {0}});
  module.vector({Role::kLinearDecay, "A_log", ""}, {heads});
  module.vector({Role::kLinearStepBias, "dt_bias", ""}, {heads});
  module.norm({Role::kLinearNorm, "norm", ""}, Dim{"", linear.value_dim, "gdn_value_head_dim"});
  module.dense({Role::kLinearOut, "out_proj", ""}, {values}, {embed});
}

// It picks the blocks of keys that each query attends to.
void add_flash_next_indexer(const Module& indexer) {
  const Dim head = indexer.size("index_head_dim"_key);
  const int64_t heads =
      indexer.size("index_n_heads"_key).size + indexer.size("index_kv_heads"_key).size;
  indexer.dense("index_qk_proj", {indexer.embed()}, {{"", heads * head.size}});
  indexer.norm("q_layernorm", head);
  indexer.norm("k_layernorm", head);
}

void describe_flash_next_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_gated_residual(layer.under("attn_hyper_connection"), /*has_block=*/true);
  if (const LinearAttention* linear = spec.linear()) {
    add_flash_next_delta_net(layer.under("linear_attn"), *linear);
  } else {
    add_m3_attention(layer.under("self_attn"), *spec.grouped());
    add_flash_next_indexer(layer.under("self_attn.indexer"));
  }
  add_gated_residual(layer.under("mlp_hyper_connection"), /*has_block=*/true);
  const Module moe = layer.under("mlp");
  add_m3_router(moe, "gate.linear.kernel", *spec.experts);
  add_m3_experts(moe.under("experts"), *spec.experts);
  add_m3_shared_expert(moe.under("shared_expert"),
                       {"mlp", scaled_size(moe.settings(), "base_mlp_dim"_key), "base_mlp_dim"});
  moe.dense({Role::kSharedExpertGate, "shared_expert_gate", ""}, {moe.embed()}, {{"", 1}});
}

// The embedding of hashed n-grams that one layer adds to its input. Scanned, it lies outside the
// layers, so its roles cannot come from its path.
void add_flash_next_ple(const Module& root) {
  const ModelSettings settings = root.settings();
  const int64_t layer = settings.integer("ple_layer_id"_key);
  if (!settings.flag("use_ple_layer"_key) || layer < 0 || layer >= root.architecture().depth())
    return;
  const Module ple = root.under(
      root.model().form.scanned ? "decoder.ple" : fmt::format("decoder.layers_{}.ple", layer));
  const auto named = [](const std::string& name) {
    Role role;
    role.module = "ple_" + name.substr(0, name.find('.'));
    return Names(role, name, "");
  };
  const Shape bases = same_ngram_bases(settings.positive("ngram_vocab_size_base"_key),
                                       settings.positive("ngram_size"_key));
  const int64_t heads = settings.positive("heads_per_ngram"_key);
  const int64_t tables = std::ssize(bases) * heads;
  const Dim width = ple.size("ple_embed_dim"_key);
  if (width.size % tables != 0)
    fail(
        "ple_embed_dim={} does not divide among {} heads of n-grams. Change it, ngram_size or "
        "heads_per_ngram.",
        width.size, tables);
  const int64_t multiple = settings.positive("make_ngram_vocab_size_divisible_by"_key);
  const int64_t rows = ceil_div(ngram_table_rows(bases, heads), multiple) * multiple;
  const Dim streams = flash_next_streams(ple);
  ple.table(named("ple_embedding.ngram_embedding.embedding"), {"vocab", rows},
            {"embed_vocab", width.size / tables});
  ple.dense(named("key_proj"), {width}, {streams});
  ple.dense(named("value_proj"), {width}, {ple.embed()});
  for (const char* norm : {"norm_key", "norm_query", "norm_conv"}) ple.norm(named(norm), streams);
  ple.array(named("conv1d.kernel"), {ple.size("ple_conv_kernel_size"_key), {"", 1}, streams},
            {{2}, {1}, {0}});
}

void describe_flash_next_extras(const Module& root) {
  add_gated_residual(root.under("decoder.hyper_connection_mixer"), /*has_block=*/false);
  add_flash_next_ple(root);
  const Architecture& a = root.architecture();
  if (a.mtp_layers == 0) return;
  const Module mtp = root.under("mtp");
  mtp.norm({Role::kMtpEmbeddingNorm, "pre_fc_norm_embedding", ""});
  mtp.norm({Role::kMtpHiddenStateNorm, "pre_fc_norm_hidden", ""}, flash_next_streams(mtp));
  mtp.dense("fc_embedding", {mtp.embed()}, {mtp.embed("")});
  mtp.dense("fc_hidden", {mtp.embed()}, {mtp.embed("")});
  describe_flash_next_layer(mtp.under("layers_0"), a.global_layer(), a.depth());
  add_gated_residual(mtp.under("hyper_connection_mixer"), /*has_block=*/false);
}

LayerSlot flash_next_slot(const Model& model, int64_t layer) {
  const Architecture& a = model.architecture;
  const char* kind = a.layers[layer].linear() != nullptr ? "gdn" : "qsa";
  return {fmt::format("layers_{}", layer), fmt::format("cycles.{}_{}", kind, layer % a.cycle),
          layer / a.cycle, ceil_div(a.depth(), a.cycle)};
}

// MaxText's scanned cycle is written out for the presets' one.
bool scans_flash_next(const ModelSettings& settings) {
  return settings.integer("inhomogeneous_layer_cycle_interval"_key) == 4 &&
         scaled_size(settings, "base_num_decoder_layers"_key) % 4 == 0 &&
         (!settings.flag("use_ple_layer"_key) || settings.integer("ple_layer_id"_key) == 1);
}

void read_maxtext_flash_next(const ModelSettings& settings, Architecture& a) {
  require_one_mtp_layer(a);
  a.tied = false;
  read_maxtext_hybrid(settings, a);
  read_maxtext_hybrid_experts(settings, a);
  for (LayerSpec& layer : a.layers) {
    layer.experts->routing.norm_topk_prob = settings.flag("norm_topk_prob"_key);
    layer.experts->routing.scaling = settings.number("routed_scaling_factor"_key);
  }
}

}  // namespace

// Qwen3-Next's cycle between gated residuals, which take the place of the layers' and final norms.
Family qwen3_8_flash_next_family() {
  std::vector<ModelKey> sizes = linear_size_keys();
  sizes.insert(sizes.end(), {"hc_count"_key, "hc_lowrank"_key, "index_head_dim"_key,
                             "ple_embed_dim"_key, "ple_conv_kernel_size"_key});
  return {
      .title = "Qwen3.8-Flash-Next",
      .maxtext = {.decoder_block = "qwen3_next",
                  .claims =
                      [](const ModelSettings& settings) {
                        return settings.text("model_name"_key).starts_with("qwen3.8-flash-next") &&
                               settings.flag("use_m3_model"_key);
                      },
                  .read = read_maxtext_flash_next,
                  .outer = {.embedding = "decoder.token_embedder.embedding",
                            .final_norm = nullptr,
                            .head = m3_outer_names().head,
                            .has_mtp_block = false},
                  .scan = {.is_on_axis_0 = true, .own_slot = flash_next_slot},
                  .scans = scans_flash_next,
                  .is_new_in_0_2_7 = true,
                  .norm_axis = "",
                  .zero_centered_norms = true,
                  .size_keys = sizes,
                  .switch_keys = {"use_ple_layer"_key}},
      .describe_layer = describe_flash_next_layer,
      .describe_extras = describe_flash_next_extras};
}

}  // namespace tensorferry
