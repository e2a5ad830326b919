#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "model/blocks/experts.h"
#include "model/blocks/gemma4_vision.h"
#include "model/blocks/gemma_layer.h"
#include "model/blocks/mlp.h"
#include "model/blocks/sliding_window.h"
#include "model/families/all.h"
#include "model/hf_rope.h"

namespace tensorferry {
namespace {

constexpr int64_t kGemma4Cycle = 6;
constexpr const char* kBidirectionalKey = "use_bidirectional_attention";

// MaxText calls the MLP beside the experts their shared expert.
void add_mlp_and_experts(const Module& layer, const LayerSpec& spec) {
  const Module mlp = layer.under("mlp");
  const Module routed = mlp.under("moe_block.MoeBlock_0");
  const bool is_one_mlp = layer.settings().integer("shared_experts"_key) == 1;
  add_mlp(mlp.under("moe_block.shared_experts", "mlp"),
          {"mlp", spec.mlp, is_one_mlp ? "base_mlp_dim" : ""});
  mlp.norm({Role::kPostDenseNorm, "post_feedforward_layernorm_1", "post_feedforward_layernorm_1"});
  mlp.norm({Role::kExpertsNorm, "pre_feedforward_layernorm_2", "pre_feedforward_layernorm_2"});
  mlp.vector({Role::kRouterScale, "pre_forward_scale_2", "router.scale"}, {layer.embed("norm")});
  add_routed_experts(routed, *spec.experts, {.hf_router = "router.proj"});
  routed.vector({Role::kPerExpertScale, "per_expert_scale", "router.per_expert_scale"},
                {{kExpertAxis, spec.experts->count, "num_experts"}});
  mlp.norm(
      {Role::kPostExpertsNorm, "post_feedforward_layernorm_2", "post_feedforward_layernorm_2"});
}

void describe_gemma4_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  AttentionOptions attention;
  if (spec.window == 0 && layer.settings().count("global_num_kv_heads"_key) > 0)
    attention.kv_heads_key = "global_num_kv_heads";
  if (spec.window == 0 && layer.settings().count("global_head_dim"_key) > 0)
    attention.head_dim_key = "global_head_dim";
  add_gemma_attention_and_norms(layer, spec, {.attention = attention});
  if (spec.experts) {
    add_mlp_and_experts(layer, spec);
  } else {
    const bool is_plain = spec.mlp == layer.architecture().mlp();
    add_mlp(layer.under("mlp", "mlp"), {"mlp", spec.mlp, is_plain ? "base_mlp_dim" : ""});
  }
  layer.vector({Role::kLayerScalar, "layer_scalar", "layer_scalar"}, {{"", 1}});
}

// The queries and keys are normalised, so the scores need no scale.
void normalize_heads(ValueNorm value_norm, Architecture& a) {
  set_qk_norm(a, QkNorm::kPerHead);
  for (LayerSpec& layer : a.layers) {
    layer.grouped()->value_norm = value_norm;
    layer.query_scalar = 1;
    layer.has_layer_scalar = true;
  }
}

Rope read_gemma4_rope(const ModelSettings& settings, ModelKey base, ModelKey proportion) {
  const bool has_own_base = settings.number(base) > 0;
  Rope rope{.base = settings.number(has_own_base ? base : "rope_max_timescale"_key),
            .partial_rotary_factor = std::min(1.0, settings.number(proportion))};
  if (rope.partial_rotary_factor <= 0) fail("{} must be above 0.", settings.stated(proportion));
  // Under another name MaxText rotates the start of a head, as for Qwen.
  if (rope.partial_rotary_factor < 1 && settings.text("model_name"_key).starts_with("gemma4"))
    rope.type = kProportionalRope;
  return rope;
}

// The E models set their own cycle before they call this.
void read_maxtext_gemma4(const ModelSettings& settings, Architecture& a) {
  if (a.cycle == 1) a.cycle = kGemma4Cycle;
  settings.positive("sliding_window_size"_key);  // The windows tell the two types of layer apart.
  read_maxtext_gemma(settings, a.cycle, a);
  a.has_bidirectional_images = true;
  normalize_heads(
      settings.flag("v_norm_with_scale"_key) ? ValueNorm::kWithScale : ValueNorm::kWithoutScale, a);
  for (const ModelKey key : {"rope_type"_key, "rope_linear_scaling_factor"_key}) {
    if (!settings.is_default(key)) a.unsupported.push_back(settings.stated(key));
  }
  set_rope_by_window(
      a, read_gemma4_rope(settings, "global_rope_max_timescale"_key, "global_rope_proportion"_key),
      read_gemma4_rope(settings, "local_rope_max_timescale"_key, "local_rope_proportion"_key));
  const int64_t kv_heads = settings.count("global_num_kv_heads"_key);
  const int64_t head_dim = settings.count("global_head_dim"_key);
  for (int64_t layer = a.cycle - 1; layer < a.depth(); layer += a.cycle) {
    GroupedAttention& global = *a.layers[layer].grouped();
    if (kv_heads > 0) global.kv_heads = kv_heads;
    if (head_dim > 0) global.head_dim = head_dim;
    global.k_eq_v = settings.flag("share_kv_projections"_key);
  }
  if (settings.integer("num_experts"_key) <= 1) return;
  Experts experts = read_maxtext_experts(settings, ExpertSize::kOwn, a);
  experts.routing.norm_topk_prob = settings.flag("norm_topk_prob"_key);
  for (LayerSpec& layer : a.layers) {
    layer.mlp *= settings.positive("shared_experts"_key);
    layer.experts = experts;
  }
}

void write_maxtext_gemma4(const Architecture& a, SettingsWriter& out) {
  write_maxtext_gemma(a, out);
  const LayerSpec& local = a.local_layer();
  const LayerSpec& global = a.global_layer();
  out.set("local_rope_max_timescale"_key, std::round(local.rope.base));
  out.set("local_rope_proportion"_key, local.rope.partial_rotary_factor);
  out.set("global_rope_max_timescale"_key, std::round(global.rope.base));
  out.set("global_rope_proportion"_key, global.rope.partial_rotary_factor);
  out.set("global_head_dim"_key, global.heads().head_dim);
  const int64_t kv_heads = global.heads().kv_heads;
  out.set("global_num_kv_heads"_key, kv_heads == local.heads().kv_heads ? 0 : kv_heads);
  out.set("share_kv_projections"_key, global.grouped()->k_eq_v);
  if (a.experts() == nullptr) return out.set("num_experts"_key, "1");
  write_maxtext_experts(a, out);
  out.set("shared_experts"_key, "1");
  out.set("norm_topk_prob"_key, a.experts()->routing.norm_topk_prob);
}

Rope read_hf_gemma4_rope(const HfConfig& config, const char* layer_type, Architecture& a) {
  const bool is_global = layer_type == std::string_view(kFullLayers);
  if (!config.has("rope_parameters"))
    return is_global ? Rope{1e6, kProportionalRope, {}, 0.25} : Rope{1e4};
  const HfConfig parameters = config.child("rope_parameters").child(layer_type);
  Rope rope = read_hf_rope(config, parameters, {"", "", parameters.number("rope_theta")});
  if (const double share = read_partial_rotary_factor(parameters, parameters);
      share != rope.partial_rotary_factor) {
    a.unsupported.push_back(
        fmt::format("partial_rotary_factor: {} with rope_type {}", share, rope.type));
  }
  return rope;
}

// Newer versions of transformers list the global layers' sizes in per_layer_config.
void read_hf_gemma4_heads(const HfConfig& config, Architecture& a) {
  const bool k_eq_v = config.flag("attention_k_eq_v");
  const bool lists_layers = config.json().contains("per_layer_config");
  for (LayerSpec& layer : a.layers) {
    GroupedAttention& attention = *layer.grouped();
    attention.k_eq_v = k_eq_v && layer.window == 0;
    if (layer.window > 0 || lists_layers) continue;
    attention.head_dim = config.positive("global_head_dim", 512);
    if (k_eq_v)
      attention.kv_heads = config.positive("num_global_key_value_heads", attention.kv_heads);
  }
  const HfConfig listed = config.child("per_layer_config");
  for (const auto& entry : listed.json().items()) {
    const std::string& number = entry.key();
    if (!is_digits(number) || number.size() > 9 || std::stoll(number) >= a.depth())
      fail("{}: per_layer_config has '{}', which is not the number of a layer. Remove it.",
           config.origin(), number);
    const HfConfig own = listed.child(number);
    GroupedAttention& attention = *a.layers[std::stoll(number)].grouped();
    attention.head_dim = own.positive("head_dim", attention.head_dim);
    attention.kv_heads = own.positive("num_key_value_heads", attention.kv_heads);
    for (const auto& member : own.json().items()) {
      if (!is_one_of(member.key(), {"head_dim", "num_key_value_heads"}))
        a.unsupported.push_back(
            fmt::format("{} in per_layer_config for layer {}", member.key(), number));
    }
  }
  const auto is_unlike_its_type = [&](const LayerSpec& layer) {
    const Heads usual = (layer.window > 0 ? a.local_layer() : a.global_layer()).heads();
    return layer.heads().head_dim != usual.head_dim || layer.heads().kv_heads != usual.kv_heads;
  };
  if (std::any_of(a.layers.begin(), a.layers.end(), is_unlike_its_type))
    a.unsupported.emplace_back("a per_layer_config that differs among layers of one type");
}

void read_hf_gemma4(const HfConfig& config, Architecture& a) {
  a.cycle = kGemma4Cycle;
  read_hf_gemma(config, kGemma4Cycle, a);
  a.layers.back().window = 0;  // transformers makes it so, whatever layer_types says.
  normalize_heads(ValueNorm::kWithoutScale, a);
  const Rope global = read_hf_gemma4_rope(config, kFullLayers, a);
  set_rope_by_window(a, global, read_hf_gemma4_rope(config, kSlidingLayers, a));
  read_hf_gemma4_heads(config, a);
  a.has_bidirectional_images = member(config.json(), kBidirectionalKey) == "vision";
  if (!config.flag("enable_moe_block")) return;
  const Experts experts = read_hf_experts(config, ExpertSize::kOwn, a, "top_k_experts");
  for (LayerSpec& layer : a.layers) layer.experts = experts;
}

// The global layers' sizes are written in both spellings.
void write_hf_gemma4(const Architecture& a, Json& config) {
  write_hf_gemma(a, config);
  const LayerSpec& global = a.global_layer();
  const Heads heads = global.heads();
  const bool has_own_kv_heads = heads.kv_heads != a.local_layer().heads().kv_heads;
  Json own = {{"head_dim", heads.head_dim}};
  if (has_own_kv_heads) own["num_key_value_heads"] = heads.kv_heads;
  Json& listed = config["per_layer_config"] = Json::object();
  const size_t digits = std::to_string(a.depth() - 1).size();
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    if (a.layers[layer].window == 0) listed[fmt::format("{:0{}}", layer, digits)] = own;
  }
  config.update({{"global_head_dim", heads.head_dim},
                 {"num_global_key_value_heads", heads.kv_heads},
                 {"attention_k_eq_v", global.grouped()->k_eq_v},
                 {"enable_moe_block", a.experts() != nullptr},
                 {"hidden_size_per_layer_input", 0},
                 {"num_kv_shared_layers", 0}});
  if (a.vision && a.has_bidirectional_images) config[kBidirectionalKey] = "vision";
  config["rope_parameters"] = {{kFullLayers, rope_parameters(global.rope)},
                               {kSlidingLayers, rope_parameters(a.local_layer().rope)}};
  if (const Experts* experts = a.experts())
    write_hf_experts(*experts, ExpertSize::kOwn, {"num_experts"}, config, "top_k_experts");
}

}  // namespace

// Its global layers have heads of their own size, of which a quarter rotates, and may use their
// keys as values. The 26B model has experts beside each MLP.
Family gemma4_family() {
  return {
      .title = "Gemma 4",
      .maxtext = {.decoder_block = "gemma4",
                  .read = read_maxtext_gemma4,
                  .write = write_maxtext_gemma4,
                  .scan = {.kind = ScanLayout::kNestedCycle, .keeps_remainder = true},
                  .lora_modules = R"(decoder/(scanned_blocks|layers).*/)"
                                  R"((self_attention/(query|key|value|out)|mlp/.*(wi_0|wi_1|wo)))",
                  .size_keys = {"global_head_dim"_key, "global_num_kv_heads"_key},
                  .switch_keys = {"share_kv_projections"_key, "v_norm_with_scale"_key},
                  .behaviour_keys = {"global_rope_max_timescale"_key, "global_rope_proportion"_key,
                                     "local_rope_proportion"_key},
                  .keys = {{Property::kRopeBase, "global_rope_max_timescale"},
                           {Property::kPartialRotaryFactor, "global_rope_proportion"}}},
      .hf = {.model_type = "gemma4_text",
             .causal_lm_class = "Gemma4ForCausalLM",
             .multimodal_model_type = "gemma4",
             .multimodal_class = "Gemma4ForConditionalGeneration",
             .defaults = {{"vocab_size", 262144},
                          {"hidden_size", 2304},
                          {"intermediate_size", 9216},
                          {"num_hidden_layers", 30},
                          {"num_attention_heads", 8},
                          {"num_key_value_heads", 4},
                          {"head_dim", 256},
                          {"sliding_window", 512},
                          {"tie_word_embeddings", true},
                          {"max_position_embeddings", 131072},
                          {"hidden_size_per_layer_input", 256},
                          {"vocab_size_per_layer_input", 262144}},
             .read = read_hf_gemma4,
             .write = write_hf_gemma4,
             .has_rope_by_layer_type = true,
             .keys = {{Property::kActivation, "hidden_activation"},
                      {Property::kExpertsPerToken, "top_k_experts"},
                      {Property::kRopeBase, "rope_parameters"},
                      {Property::kRopeScaling, "rope_parameters"},
                      {Property::kLocalRopeBase, "rope_parameters"}},
             .is_loaded_with_tower = true,
             .published = {.fused_hf_experts = true}},
      .vllm = {.prefix = "vllm_model.language_model.",
               .renames = {{".router.per_expert_scale", ".moe.per_expert_scale"},
                           {".experts.", ".moe.experts."}},
               .fuses_mlp_without_experts = false,
               .repeats_tied_head = true},
      .describe_layer = describe_gemma4_layer,
      .embedding_scale = EmbeddingScale::kExact,
      .vision = &gemma4_vision_tower()};
}

}  // namespace tensorferry
