#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "model/blocks/compressed_attention.h"
#include "model/blocks/deepseek_layer.h"
#include "model/blocks/experts.h"
#include "model/blocks/hyper_connections.h"
#include "model/blocks/indexer.h"
#include "model/blocks/mlp.h"
#include "model/families/all.h"
#include "model/hf_rope.h"
#include "model/maxtext_rope.h"

namespace tensorferry {
namespace {

// A scanned block is one layer of each. The finer has an indexer, and groups that overlap.
constexpr int64_t kCoarseRatio = 128;
constexpr int64_t kFineRatio = 4;
constexpr const char* kCoarseLayers = "heavily_compressed_attention";
constexpr const char* kFineLayers = "compressed_sparse_attention";

void describe_deepseek4_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  layer.norm({Role::kAttentionNorm, "pre_self_attention_layer_norm", "input_layernorm"});
  add_hyper_connections(layer.under("mhc_attention", "attn_hc"), Role::kOfAttention);
  add_compressed_attention(layer.under("self_attention", "self_attn"), spec);
  layer.norm({Role::kMlpNorm, "post_self_attention_layer_norm", "post_attention_layernorm"});
  add_hyper_connections(layer.under("mhc_mlp", "ffn_hc"), Role::kOfMlp);
  add_routed_experts(layer.under("mlp.MoeBlock_0", "mlp"), *spec.experts, {.bias_is_state = true});
  add_shared_experts(layer.under("mlp.shared_experts", "mlp.shared_experts"), *spec.experts);
}

// What a layer has, by whether it compresses.
struct Deepseek4Attention {
  CompressedAttention sizes;
  Rope main;
  Rope compress;
  std::optional<Indexer> indexer;
  int64_t window = 0;

  void give_to(LayerSpec& layer, int64_t ratio, bool overlaps) const {
    CompressedAttention own = sizes;
    own.compress_ratio = ratio;
    own.overlaps = overlaps;
    layer.attention = own;
    layer.rope = ratio > 0 ? compress : main;
    layer.rope.partial_rotary_factor =
        static_cast<double>(own.qk_rope_head_dim) / static_cast<double>(own.head_dim);
    layer.window = window;
    if (!overlaps || !indexer) return;
    layer.indexer = indexer;
    layer.indexer->rope_interleave = layer.indexer->rotates_end = true;
  }
};

void route_by_hash(Experts experts, int64_t hash_layers, Architecture& a) {
  experts.limits_shared = true;
  replace_mlps(a, experts);
  a.layers_before_cycles = std::min(a.depth(), hash_layers);
  a.cycle = 2;
  for (int64_t layer = 0; layer < a.layers_before_cycles; ++layer)
    a.layers[layer].experts->routing.by_hash = true;
}

int64_t scanned_compress_ratio(int64_t place) { return place % 2 == 0 ? kCoarseRatio : kFineRatio; }

// Scanned blocks have their ratios whatever the setting says.
int64_t read_compress_ratio(const ModelSettings& settings, const Strings& ratios, int64_t layer) {
  const int64_t place = layer - settings.count("first_num_hash_layers"_key);
  if (settings.flag("scan_layers"_key) && place >= 0) return scanned_compress_ratio(place);
  if (layer >= std::ssize(ratios) || !is_digits(ratios[layer]) || ratios[layer].size() > 9)
    fail("compress_ratios has no whole number for layer {}. Give one for each layer.", layer);
  const int64_t ratio = std::stoll(ratios[layer]);
  return ratio < kFineRatio ? 0 : ratio;
}

void read_maxtext_deepseek4(const ModelSettings& settings, Architecture& a) {
  const Heads heads = a.layers[0].heads();
  Deepseek4Attention attention{
      .sizes = {heads.query_heads, heads.head_dim, settings.positive("qk_rope_head_dim"_key),
                settings.positive("q_lora_rank"_key), settings.positive("o_groups"_key),
                settings.positive("o_lora_rank"_key)},
      .main = {a.layers[0].rope.base},
      .compress = a.layers[0].rope,
      .window = settings.positive("sliding_window_size"_key)};
  attention.compress.base = settings.number("compressed_rope_max_timescale"_key);
  if (attention.compress.type == "yarn") attention.compress.scaling["attention_factor"] = 1;
  if (settings.flag("use_indexer"_key)) attention.indexer = read_maxtext_indexer(settings);
  const Strings ratios = settings.list("compress_ratios"_key);
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    const int64_t ratio = read_compress_ratio(settings, ratios, layer);
    attention.give_to(a.layers[layer], ratio, ratio == kFineRatio);
  }
  if (heads.kv_heads != 1) a.unsupported.push_back(settings.stated("base_num_kv_heads"_key));
  if (settings.flag("enable_mhc_lite"_key)) a.unsupported.emplace_back("enable_mhc_lite=true");
  a.hyper_connections = {settings.positive("mhc_expansion_rate"_key),
                         settings.positive("sinkhorn_iterations"_key)};

  Experts experts = read_maxtext_experts(settings, ExpertSize::kOwn, a);
  experts.shared = settings.count("shared_experts"_key);
  experts.limit = std::max(0.0, settings.number("mlp_activations_limit"_key));
  experts.routing = {
      .scoring = settings.text("routed_score_func"_key),
      .bias = settings.flag("routed_bias"_key) ? RouterBias::kChoice : RouterBias::kNone,
      .scaling = settings.number("routed_scaling_factor"_key)};
  experts.routing.norm_topk_prob = is_one_of(experts.routing.scoring, {"sigmoid", "sqrtsoftplus"});
  route_by_hash(experts, settings.count("first_num_hash_layers"_key), a);
}

// Each is null if no layer has it.
const LayerSpec* find_deepseek4_layer(const Architecture& a, bool compresses) {
  for (const LayerSpec& layer : a.layers) {
    if ((layer.compressed()->compress_ratio > 0) == compresses) return &layer;
  }
  return nullptr;
}

Shape compress_ratios_of(const Architecture& a) {
  Shape ratios;
  for (const LayerSpec& layer : a.layers) ratios.push_back(layer.compressed()->compress_ratio);
  return ratios;
}

void write_maxtext_deepseek4(const Architecture& a, SettingsWriter& out) {
  const CompressedAttention& sizes = *a.layers[0].compressed();
  out.set("qk_rope_head_dim"_key, sizes.qk_rope_head_dim);
  out.set("q_lora_rank"_key, sizes.q_lora_rank);
  out.set("o_groups"_key, sizes.o_groups);
  out.set("o_lora_rank"_key, sizes.o_lora_rank);
  out.set("sliding_window_size"_key, a.widest_window());
  const Shape ratios = compress_ratios_of(a);
  out.set("compress_ratios"_key, ratios);
  for (int64_t layer = a.layers_before_cycles; layer < a.depth(); ++layer) {
    if (ratios[layer] != scanned_compress_ratio(layer - a.layers_before_cycles))
      out.set("scan_layers"_key, false);
  }
  if (const LayerSpec* layer = find_deepseek4_layer(a, true)) {
    write_maxtext_rope(layer->rope, Settings().with({{"rope_type", "yarn"}}), out);
    out.set("compressed_rope_max_timescale"_key, std::round(layer->rope.base));
  }
  // Its attention reads neither of these.
  out.erase("rope_interleave"_key);
  out.erase("rope_max_timescale"_key);
  if (const LayerSpec* layer = find_deepseek4_layer(a, false))
    out.set("rope_max_timescale"_key, std::round(layer->rope.base));
  if (a.indexer() != nullptr) write_maxtext_indexer(*a.indexer(), out);
  out.set("mhc_expansion_rate"_key, a.hyper_connections->streams);
  out.set("sinkhorn_iterations"_key, a.hyper_connections->sinkhorn_iterations);
  write_maxtext_experts(a, out);
  out.set("first_num_hash_layers"_key, a.layers_before_cycles);
  out.set("mlp_activations_limit"_key, a.experts()->limit);
  out.set("routed_score_func"_key, a.experts()->routing.scoring);
  out.set("routed_scaling_factor"_key, a.experts()->routing.scaling);
}

// The published configs list ratios, which stand for types.
Strings read_deepseek4_layer_types(const HfConfig& config, int64_t depth) {
  Strings types;
  if (config.has("layer_types")) {
    types = config.list("layer_types");
  } else if (config.has("compress_ratios")) {
    for (const Json& ratio : config.json()["compress_ratios"]) {
      types.push_back(ratio == 0              ? kSlidingLayers
                      : ratio == kFineRatio   ? kFineLayers
                      : ratio == kCoarseRatio ? kCoarseLayers
                                              : ratio.dump());
    }
  } else {
    for (int64_t layer = 0; layer < depth; ++layer)
      types.emplace_back(layer > 2 && layer % 2 == 1 ? kFineLayers : kCoarseLayers);
  }
  types.resize(depth);
  for (int64_t layer = 0; layer < depth; ++layer) {
    if (is_one_of(types[layer], {kSlidingLayers, kFineLayers, kCoarseLayers})) continue;
    fail(
        "{}: layer_types or compress_ratios has '{}' for layer {}, which transformers does not "
        "know. Correct it.",
        config.origin(), types[layer], layer);
  }
  return types;
}

// A flat scaling is for the compressed layers alone, and has no gain.
void read_deepseek4_ropes(const HfConfig& config, Deepseek4Attention& attention) {
  const HfConfig given =
      config.child(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const auto read = [&](const HfConfig& parameters) {
    return read_hf_rope(config, parameters, {"", "", parameters.number("rope_theta")});
  };
  if (given.has("main") && given.has("compress")) {
    attention.main = read(given.child("main"));
    attention.compress = read(given.child("compress"));
    return;
  }
  Json flat = given.json();
  flat["rope_theta"] = config.number("compress_rope_theta");
  flat.emplace("attention_factor", 1);
  attention.main = {config.number("rope_theta", 1e4)};
  attention.compress = read({flat, config.origin()});
}

int64_t read_deepseek4_hash_layers(const HfConfig& config, Architecture& a) {
  if (!config.has(kMlpLayerTypes))
    return static_cast<int64_t>(
        std::clamp<double>(config.number("num_hash_layers", 3), 0, kMaxLayers));
  const Strings types = config.list(kMlpLayerTypes);
  const auto first_other = std::find(types.begin(), types.end(), "moe");
  if (std::find(first_other, types.end(), "hash_moe") != types.end())
    a.unsupported.emplace_back("hash routing after a layer without it");
  return first_other - types.begin();
}

void read_hf_deepseek4(const HfConfig& config, Architecture& a) {
  const Heads heads = a.layers[0].heads();
  const double share = read_partial_rotary_factor(config, config.child(""));
  const int64_t rotated = config.has("partial_rotary_factor")
                              ? static_cast<int64_t>(share * static_cast<double>(heads.head_dim))
                              : config.positive("qk_rope_head_dim", heads.head_dim / 8);
  Deepseek4Attention attention{
      .sizes = {heads.query_heads, heads.head_dim, rotated, config.positive("q_lora_rank"),
                config.positive("o_groups"), config.positive("o_lora_rank")},
      .indexer = read_hf_indexer(config),
      .window = config.positive("sliding_window")};
  read_deepseek4_ropes(config, attention);
  const HfConfig rates = config.child("compress_rates");
  const std::map<std::string, int64_t> ratios = {
      {kSlidingLayers, 0},
      {kFineLayers, config.positive("compress_rate_csa", rates.positive(kFineLayers, kFineRatio))},
      {kCoarseLayers,
       config.positive("compress_rate_hca", rates.positive(kCoarseLayers, kCoarseRatio))}};
  // MaxText tells the two kinds by their ratios.
  if (ratios.at(kFineLayers) != kFineRatio || ratios.at(kCoarseLayers) <= kFineRatio)
    a.unsupported.push_back(fmt::format("compress_rates of {} and {}", ratios.at(kFineLayers),
                                        ratios.at(kCoarseLayers)));
  const Strings types = read_deepseek4_layer_types(config, a.depth());
  for (int64_t layer = 0; layer < a.depth(); ++layer)
    attention.give_to(a.layers[layer], ratios.at(types[layer]), types[layer] == kFineLayers);
  a.hyper_connections = {config.positive("hc_mult"), config.positive("hc_sinkhorn_iters"),
                         config.number("hc_eps")};

  Experts experts = read_hf_experts(config, ExpertSize::kOwn, a);
  experts.shared = 1;  // transformers ignores n_shared_experts.
  experts.limit = config.number("swiglu_limit");
  experts.routing = {.scoring = config.text("scoring_func", "sqrtsoftplus"),
                     .bias = RouterBias::kChoice,
                     .scaling = config.number("routed_scaling_factor")};
  if (!is_one_of(experts.routing.scoring, {"softmax", "sigmoid", "sqrtsoftplus"}))
    a.unsupported.push_back("scoring_func: " + experts.routing.scoring);
  route_by_hash(experts, read_deepseek4_hash_layers(config, a), a);
}

// Both as published and as transformers saves it.
void write_deepseek4_layer_types(const Architecture& a, Json& config) {
  Json types = Json::array();
  Json routers = Json::array();
  Json rates = {{kFineLayers, kFineRatio}, {kCoarseLayers, kCoarseRatio}};
  for (const LayerSpec& layer : a.layers) {
    const CompressedAttention& own = *layer.compressed();
    const char* type = own.compress_ratio == 0 ? kSlidingLayers
                       : own.overlaps          ? kFineLayers
                                               : kCoarseLayers;
    types.push_back(type);
    if (own.compress_ratio > 0) rates[type] = own.compress_ratio;
    routers.push_back(layer.experts->routing.by_hash ? "hash_moe" : "moe");
  }
  config.erase("compress_rate_csa");
  config.erase("compress_rate_hca");
  config.update({{"layer_types", types},
                 {kMlpLayerTypes, routers},
                 {"compress_rates", rates},
                 {"compress_ratios", compress_ratios_of(a)},
                 {"num_hash_layers", a.layers_before_cycles}});
}

void write_deepseek4_ropes(const Architecture& a, Json& config) {
  const LayerSpec* plain = find_deepseek4_layer(a, false);
  const LayerSpec* compressed = find_deepseek4_layer(a, true);
  const Rope& compress = (compressed != nullptr ? compressed : plain)->rope;
  Json flat;
  write_hf_rope(compress, flat);
  config["rope_scaling"] = flat["rope_scaling"];
  if (flat["rope_scaling"].is_object())
    config["rope_scaling"]["type"] = compress.type;  // As published.
  config["compress_rope_theta"] = compress.base;
  if (plain != nullptr) config["rope_theta"] = plain->rope.base;
  config["partial_rotary_factor"] = compress.partial_rotary_factor;
  config.erase("rope_parameters");
}

void write_hf_deepseek4(const Architecture& a, Json& config) {
  const CompressedAttention& sizes = *a.layers[0].compressed();
  const Experts& experts = *a.experts();
  write_deepseek4_layer_types(a, config);
  write_deepseek4_ropes(a, config);
  if (a.indexer() != nullptr) write_hf_indexer(*a.indexer(), config);
  write_hf_experts(experts, ExpertSize::kOwn, {"n_routed_experts"}, config);
  config.erase("intermediate_size");
  config.erase("expert_dtype");
  config.update({{"qk_rope_head_dim", sizes.qk_rope_head_dim},
                 {"q_lora_rank", sizes.q_lora_rank},
                 {"o_groups", sizes.o_groups},
                 {"o_lora_rank", sizes.o_lora_rank},
                 {"sliding_window", a.widest_window()},
                 {"hc_mult", a.hyper_connections->streams},
                 {"hc_sinkhorn_iters", a.hyper_connections->sinkhorn_iterations},
                 {"hc_eps", a.hyper_connections->epsilon},
                 {"n_shared_experts", experts.shared},
                 {"swiglu_limit", experts.limit},
                 {"scoring_func", experts.routing.scoring},
                 {"routed_scaling_factor", experts.routing.scaling},
                 {"num_nextn_predict_layers", 0}});
}

std::vector<Renaming> deepseek4_published_names() {
  return {{"^embed.", "^model.embed_tokens."},
          {"^head.", "^lm_head."},
          {"^hc_head_", "^model.hc_head.hc_"},
          {"^norm.", "^model.norm."},
          {"^layers.", "^model.layers."},
          {".attn.", ".self_attn."},
          {".ffn.", ".mlp."},
          {".attn_norm.", ".input_layernorm."},
          {".ffn_norm.", ".post_attention_layernorm."},
          {".hc_attn_", ".attn_hc."},
          {".hc_ffn_", ".ffn_hc."},
          {".w1.", ".gate_proj."},
          {".w2.", ".down_proj."},
          {".w3.", ".up_proj."},
          {".gate.bias", ".gate.e_score_correction_bias"},
          {".attn_sink", ".sinks"},
          {".wq_a.", ".q_a_proj."},
          {".q_norm.", ".q_a_norm."},
          {".wq_b.", ".q_b_proj."},
          {".wkv.", ".kv_proj."},
          {".wo_a.", ".o_a_proj."},
          {".wo_b.", ".o_b_proj."},
          {".ape", ".position_bias"},
          {".compressor.wgate.", ".compressor.gate_proj."},
          {".compressor.norm.", ".compressor.kv_norm."},
          {".indexer.compressor.", ".compressor.indexer."},
          {"attn.indexer.q_b_proj.", "attn.compressor.indexer.q_b_proj."},
          {"attn.indexer.weights_proj.", "attn.compressor.indexer.scorer.weights_proj."}};
}

}  // namespace

// Its first layers route by a table of token ids, and are never scanned.
Family deepseek4_family() {
  return {.title = "DeepSeek-V4",
          .maxtext = {.decoder_block = "deepseek4",
                      .read = read_maxtext_deepseek4,
                      .write = write_maxtext_deepseek4,
                      .scan = {.kind = ScanLayout::kBlocksAfterPrefix},
                      .remat = {.one_kv_proj = true},
                      .size_keys = {"q_lora_rank"_key, "o_groups"_key, "o_lora_rank"_key,
                                    "mhc_expansion_rate"_key, "indexer_n_heads"_key,
                                    "indexer_head_dim"_key, "first_num_hash_layers"_key},
                      .behaviour_keys = {"qk_rope_head_dim"_key,
                                         "compressed_rope_max_timescale"_key, "use_indexer"_key,
                                         "indexer_topk"_key, "sinkhorn_iterations"_key,
                                         "routed_score_func"_key, "routed_scaling_factor"_key},
                      .keys = {{Property::kPartialRotaryFactor, "qk_rope_head_dim"}}},
          .hf = {.model_type = "deepseek_v4",
                 .causal_lm_class = "DeepseekV4ForCausalLM",
                 .defaults = {{"vocab_size", 129280},
                              {"hidden_size", 4096},
                              {"intermediate_size", 2048},
                              {"moe_intermediate_size", 2048},
                              {"num_hidden_layers", 43},
                              {"num_attention_heads", 64},
                              {"head_dim", 512},
                              {"q_lora_rank", 1024},
                              {"num_experts_per_tok", 6},
                              {"routed_scaling_factor", 1.5},
                              {"max_position_embeddings", 1048576},
                              {"compress_rope_theta", 160000},
                              {"hc_mult", 4},
                              {"hc_sinkhorn_iters", 20},
                              {"hc_eps", 1e-6},
                              {"swiglu_limit", 10},
                              {"sliding_window", 128},
                              {"o_groups", 8},
                              {"o_lora_rank", 1024},
                              {"index_n_heads", 64},
                              {"index_head_dim", 128},
                              {"index_topk", 512}},
                 .default_num_experts = 256,
                 .read = read_hf_deepseek4,
                 .write = write_hf_deepseek4,
                 .has_rope_by_layer_type = true,
                 .published_names = deepseek4_published_names(),
                 .saved_names = {{".attn.norm.", ".attn.kv_norm."}}},
          .vllm = {.why_no_layout =
                       "MaxText has no converter that says where vLLM keeps its compressors"},
          .describe_layer = describe_deepseek4_layer,
          .describe_extras = add_hyper_head};
}

}  // namespace tensorferry
