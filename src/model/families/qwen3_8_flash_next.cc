#include "base/error.h"
#include "base/json.h"
#include "model/blocks/linear_attention.h"
#include "model/blocks/m3.h"
#include "model/blocks/mrope.h"
#include "model/blocks/ngram_embedding.h"
#include "model/blocks/qwen_hybrid.h"
#include "model/families/all.h"
#include "model/hf_rope.h"

namespace tensorferry {
namespace {

// All the residual streams, side by side.
Dim flash_next_streams(const Module& module) {
  const Architecture& a = module.architecture();
  return Dim{"", a.hyper_connections->streams, "hc_count"}.times(a.embed);
}

// Mixes the streams into one input. Around a block, it also spreads the output over them.
void add_gated_residual(const Module& parent, const char* name, const char* of, bool has_block) {
  const Module module = parent.under(name, name);
  const HyperConnections& hyper = *module.architecture().hyper_connections;
  const auto named = [&](Role::Kind role, const char* own) { return Names({role, of}, own, own); };
  const Dim streams = flash_next_streams(module);
  const Dim rank{"", hyper.low_rank, "hc_lowrank"};
  module.norm(named(Role::kHyperNorm, "hc_norm"), streams);
  module.dense(named(Role::kHyperMixDown, "input_mix_weight_down"), {streams}, {rank});
  module.dense(named(Role::kHyperMixUp, "input_mix_weight_up"), {rank}, {streams});
  if (has_block)
    module.dense(named(Role::kHyperPost, "block_inject_weight"), {streams},
                 {{"", hyper.streams, "hc_count"}});
}

// Unlike Qwen3.5's, it has Hugging Face's four input projections.
void add_flash_next_delta_net(const Module& module, const LinearAttention& linear) {
  const Dim embed = module.embed();
  const Dim heads{"", linear.value_heads, "gdn_num_value_heads"};
  const Dim values{"gdn_head", linear.values()};
  const Dim channels{"gdn_head", 2 * linear.keys() + linear.values()};
  module.dense({Role::kLinearQkv, "in_proj_qkv", "in_proj_qkv"}, {embed}, {channels});
  module.dense({Role::kLinearZ, "in_proj_z", "in_proj_z"}, {embed}, {values});
  module.dense({Role::kLinearB, "in_proj_b", "in_proj_b"}, {embed}, {heads});
  module.dense({Role::kLinearA, "in_proj_a", "in_proj_a"}, {embed}, {heads});
  module.array({Role::kLinearConvolution, "conv1d.kernel", "conv1d.weight"},
               {{"", linear.conv_kernel_dim, "gdn_conv_kernel_dim"}, {"", 1}, channels},
               {{2}, {1}, {0}});
  module.vector({Role::kLinearDecay, "A_log", "A_log"}, {heads});
  module.vector({Role::kLinearStepBias, "dt_bias", "dt_bias"}, {heads});
  module.norm({Role::kLinearNorm, "norm", "norm"}, Dim{"", linear.value_dim, "gdn_value_head_dim"});
  module.dense({Role::kLinearOut, "out_proj", "out_proj"}, {values}, {embed});
}

// It picks the blocks of keys that each query attends to. One matrix gives its queries and its key.
void add_flash_next_indexer(const Module& module, const Indexer& indexer) {
  const Dim head{"", indexer.head_dim, "index_head_dim"};
  const int64_t queries = indexer.heads * head.size;
  for (const auto& [role, size, start] : {std::tuple(Role::kIndexerQuery, queries, int64_t{0}),
                                          std::tuple(Role::kIndexerKey, head.size, queries)}) {
    module
        .dense({role, "index_qk_proj", "index_qk_proj"}, {module.embed()},
               {Dim{"", size}.within(queries + head.size, start)})
        .hf.within(0, queries + head.size, start);
  }
  module.norm({Role::kIndexerQueryNorm, "q_layernorm", "q_layernorm"}, head);
  module.norm({Role::kIndexerKeyNorm, "k_layernorm", "k_layernorm"}, head);
}

void describe_flash_next_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_gated_residual(layer, "attn_hyper_connection", Role::kOfAttention, /*has_block=*/true);
  if (const LinearAttention* linear = spec.linear()) {
    add_flash_next_delta_net(layer.under("linear_attn", "linear_attn"), *linear);
  } else {
    const Module attention = layer.under("self_attn", "self_attn");
    add_m3_attention(attention, *spec.grouped());
    add_flash_next_indexer(attention.under("indexer", "indexer"), *spec.indexer);
  }
  add_gated_residual(layer, "mlp_hyper_connection", Role::kOfMlp, /*has_block=*/true);
  const Module moe = layer.under("mlp", "mlp");
  add_m3_router(moe, "gate.linear.kernel", *spec.experts);
  add_m3_experts(moe.under("experts", "experts"), *spec.experts);
  add_m3_shared_expert(moe.under("shared_expert", "shared_expert"),
                       {"mlp", spec.experts->shared_size(), "base_mlp_dim"});
  moe.dense({Role::kSharedExpertGate, "shared_expert_gate", "shared_expert_gate"}, {moe.embed()},
            {{"", 1}});
}

void describe_flash_next_extras(const Module& root) {
  add_gated_residual(root.under("decoder", "model"), "hyper_connection_mixer", Role::kOfHead,
                     /*has_block=*/false);
  add_ngram_embedding(root);
  const Architecture& a = root.architecture();
  if (a.mtp_layers == 0) return;
  const Module mtp = root.under("mtp", "mtp");
  mtp.norm({Role::kMtpEmbeddingNorm, "pre_fc_norm_embedding", ""});
  mtp.norm({Role::kMtpHiddenStateNorm, "pre_fc_norm_hidden", ""}, flash_next_streams(mtp));
  mtp.dense("fc_embedding", {mtp.embed()}, {mtp.embed("")});
  mtp.dense("fc_hidden", {mtp.embed()}, {mtp.embed("")});
  describe_flash_next_layer(mtp.under("layers_0", "layers.0"), a.global_layer(), a.depth());
  add_gated_residual(mtp, "hyper_connection_mixer", "mtp_head", /*has_block=*/false);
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

// The budget is in tokens, of which the indexer takes whole blocks.
void use_flash_next_blocks(Indexer indexer, int64_t kv_heads, int64_t budget,
                           const std::string& output_gate, Architecture& a) {
  if (kv_heads != 1 || budget < indexer.block_size)
    fail(
        "the indexer needs one KV head and a budget of at least one block, and has {} and {} "
        "tokens. Correct it.",
        kv_heads, budget);
  if (!is_one_of(output_gate, {"sigmoid", "silu", "swish"}))
    a.unsupported.push_back("the output gate " + output_gate);
  indexer.top_k = budget / indexer.block_size;
  for (LayerSpec& layer : a.layers) {
    layer.norms.before_blocks = false;
    if (auto* linear = std::get_if<LinearAttention>(&layer.attention)) {
      linear->has_sigmoid_gate = output_gate == "sigmoid";
    } else {
      layer.indexer = indexer;
    }
  }
}

void read_maxtext_flash_next(const ModelSettings& settings, Architecture& a) {
  require_one_mtp_layer(a);
  a.tied = false;
  read_maxtext_hybrid(settings, a);
  read_maxtext_hybrid_experts(settings, a);
  for (LayerSpec& layer : a.layers) {
    layer.experts->routing.norm_topk_prob = settings.flag("norm_topk_prob"_key);
    layer.experts->routing.scaling = settings.number("routed_scaling_factor"_key);
    layer.experts->shared_mlp = scaled_size(settings, "base_mlp_dim"_key);
  }
  if (a.experts()->shared_mlp != a.experts()->mlp)
    a.unsupported.push_back(settings.stated("base_mlp_dim"_key));
  use_flash_next_blocks({.heads = settings.positive("index_n_heads"_key),
                         .head_dim = settings.positive("index_head_dim"_key),
                         .block_size = settings.positive("index_select_block_size"_key)},
                        settings.positive("index_kv_heads"_key),
                        settings.positive("index_select_budget"_key),
                        settings.text("gdn_output_gate_activation"_key), a);
  a.hyper_connections = {.streams = settings.positive("hc_count"_key),
                         .epsilon = 0,
                         .low_rank = settings.positive("hc_lowrank"_key)};
  read_maxtext_ngram_embedding(settings, a);
}

void write_maxtext_flash_next(const Architecture& a, SettingsWriter& out) {
  write_maxtext_hybrid(a, out);
  write_maxtext_mrope(a, out);
  write_maxtext_ngram_embedding(a, out);
  out.set("mtp_num_layers"_key, a.mtp_layers);
  out.set("norm_topk_prob"_key, a.experts()->routing.norm_topk_prob);
  out.set("hc_count"_key, a.hyper_connections->streams);
  out.set("hc_lowrank"_key, a.hyper_connections->low_rank);
  if (const LinearAttention* linear = a.linear())
    out.set("gdn_output_gate_activation"_key, linear->has_sigmoid_gate ? "sigmoid" : "silu");
  const Indexer* indexer = a.indexer();
  if (indexer == nullptr) return;
  out.set("index_n_heads"_key, indexer->heads);
  out.set("index_head_dim"_key, indexer->head_dim);
  out.set("index_select_block_size"_key, indexer->block_size);
  out.set("index_select_budget"_key, indexer->top_k * indexer->block_size);
}

void read_hf_flash_next(const HfConfig& config, Architecture& a) {
  // transformers takes either name for the layers that are not linear.
  Json plain = config.json();
  if (config.has("layer_types")) {
    for (Json& type : plain["layer_types"])
      type = type == "indexed_attention" ? Json(kFullLayers) : type;
  }
  read_hf_hybrid({plain, config.origin()}, a);
  read_hf_hybrid_experts(config, config.flag("norm_topk_prob", true), a);
  read_hf_mrope(config, qwen3_5_mrope_section(), a);
  use_flash_next_blocks({.heads = config.positive("indexer_n_heads"),
                         .head_dim = config.positive("indexer_head_dim"),
                         .block_size = config.positive("indexer_compress_ratio")},
                        config.positive("indexer_kv_heads"), config.positive("indexer_budget"),
                        config.text("output_gate_type", a.activation), a);
  a.hyper_connections = {.streams = config.positive("hc_count", 4),
                         .epsilon = 0,
                         .low_rank = config.positive("hc_lowrank", 320)};
  read_hf_ngram_embedding(config, a);
}

void write_hf_flash_next(const Architecture& a, Json& config) {
  write_hf_hybrid(a, config);
  write_hf_ngram_embedding(a, config);
  config.update({{"norm_topk_prob", a.experts()->routing.norm_topk_prob},
                 {"hc_count", a.hyper_connections->streams},
                 {"hc_lowrank", a.hyper_connections->low_rank}});
  if (const LinearAttention* linear = a.linear())
    config["output_gate_type"] = linear->has_sigmoid_gate ? "sigmoid" : "silu";
  const Indexer* indexer = a.indexer();
  if (indexer == nullptr) return;
  config.update({{"indexer_n_heads", indexer->heads},
                 {"indexer_kv_heads", 1},
                 {"indexer_head_dim", indexer->head_dim},
                 {"indexer_compress_ratio", indexer->block_size},
                 {"indexer_budget", indexer->top_k * indexer->block_size}});
}

HfTraits flash_next_hf_traits() {
  HfTraits hf = qwen3_5_moe_family().hf;
  hf.model_type = "qwen4_exp_text";
  hf.causal_lm_class = "Qwen4ExpForCausalLM";
  hf.multimodal_model_type = "qwen4_exp";
  hf.multimodal_class = "Qwen4ExpForConditionalGeneration";
  hf.defaults["num_experts_per_tok"] = 10;
  hf.default_num_experts = 512;
  hf.read = read_hf_flash_next;
  hf.write = write_hf_flash_next;
  hf.keys = {{Property::kIndexerTopK, "indexer_budget and indexer_compress_ratio"},
             {Property::kIndexerSizes, "indexer_n_heads and indexer_head_dim"}};
  return hf;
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
                  .write = write_maxtext_flash_next,
                  .outer = {.embedding = "decoder.token_embedder.embedding",
                            .final_norm = nullptr,
                            .head = m3_outer_names().head,
                            .has_mtp_block = false},
                  .scan = {.is_on_axis_0 = true, .own_slot = flash_next_slot},
                  .scans = scans_flash_next,
                  .is_new_in_0_2_7 = true,
                  .is_m3 = true,
                  .norm_axis = "",
                  .zero_centered_norms = true,
                  .size_keys = sizes,
                  .switch_keys = {"use_ple_layer"_key},
                  .behaviour_keys = {"index_select_budget"_key, "index_select_block_size"_key,
                                     "gdn_output_gate_activation"_key, "ple_seed"_key,
                                     "ple_eos_token_id"_key},
                  .keys = {{Property::kIndexerTopK,
                            "index_select_budget and index_select_block_size"},
                           {Property::kIndexerSizes, "index_n_heads and index_head_dim"},
                           {Property::kHyperConnections, "hc_count and hc_lowrank"}}},
      .hf = flash_next_hf_traits(),
      .vllm = {.why_no_layout =
                   "MaxText has no converter that says where vLLM keeps its n-gram embedding"},
      .describe_layer = describe_flash_next_layer,
      .describe_extras = describe_flash_next_extras};
}

}  // namespace tensorferry
