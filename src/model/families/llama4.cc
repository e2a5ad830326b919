#include <numeric>

#include "base/json.h"
#include "model/blocks/attention.h"
#include "model/blocks/experts.h"
#include "model/blocks/llama4_vision.h"
#include "model/blocks/mlp.h"
#include "model/families/all.h"
#include "model/hf_rope.h"

namespace tensorferry {
namespace {

constexpr const char* kChunkedLayers = "chunked_attention";
constexpr TemperatureTuning kMaxTextTemperature{0.1, 8192};

Routing llama4_routing() {
  return {.scoring = "sigmoid", .norm_topk_prob = false, .weighs_inputs = true};
}

void describe_llama4_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_llama_attention(layer, spec);
  if (!spec.experts)
    return add_mlp(layer.under("mlp", "feed_forward"), {"mlp", spec.mlp, "base_mlp_dim"});
  const Module moe = layer.under("Llama4MoEBlock_0", "feed_forward");
  add_routed_experts(moe.under("MoeBlock_0"), *spec.experts, {.hf_router = "router"});
  add_shared_experts(moe.under("shared_experts", "shared_expert"), *spec.experts);
}

// A layer has either RoPE and the norms that follow it, or else a temperature.
void set_llama4_positions(LayerSpec& layer, bool has_rope, bool has_qk_norm,
                          const std::optional<TemperatureTuning>& temperature) {
  layer.has_rope = has_rope;
  if (has_rope && has_qk_norm) layer.grouped()->qk_norm = QkNorm::kWithoutScale;
  if (!has_rope) layer.temperature = temperature;
}

// Scanned, the count of layers starts anew in each cycle.
void read_maxtext_llama4(const ModelSettings& settings, Architecture& a) {
  a.cycle = settings.positive("inhomogeneous_layer_cycle_interval"_key);
  Experts experts = read_maxtext_experts(settings, ExpertSize::kOwn, a);
  experts.shared = settings.count("shared_experts"_key);
  experts.routing = llama4_routing();
  if (settings.flag("norm_topk_prob"_key)) a.unsupported.emplace_back("norm_topk_prob=true");
  const auto temperature =
      settings.flag("temperature_tuning"_key) ? std::optional(kMaxTextTemperature) : std::nullopt;
  for (int64_t number = 0; number < a.depth(); ++number) {
    const int64_t count = (settings.flag("scan_layers"_key) ? number % a.cycle : number) + 1;
    const auto ends = [&](ModelKey interval) {
      return settings.count(interval) > 0 && count % settings.count(interval) == 0;
    };
    LayerSpec& layer = a.layers[number];
    set_llama4_positions(layer, !ends("nope_layer_interval"_key), settings.flag("use_qk_norm"_key),
                         temperature);
    layer.is_chunked = layer.has_rope;
    if (layer.is_chunked) layer.window = settings.count("chunk_attn_window_size"_key);
    if (!ends("interleave_moe_layer_step"_key)) continue;
    layer.mlp = 0;
    layer.experts = experts;
  }
}

// The count of layers up to the first without RoPE, or 0 if there is none.
int64_t nope_interval_of(const Architecture& a) {
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    if (!a.layers[layer].has_rope) return layer + 1;
  }
  return 0;
}

bool has_llama4_qk_norm(const Architecture& a) {
  return std::any_of(a.layers.begin(), a.layers.end(), [](const LayerSpec& layer) {
    return layer.grouped()->qk_norm != QkNorm::kNone;
  });
}

void write_maxtext_llama4(const Architecture& a, SettingsWriter& out) {
  const int64_t nope = nope_interval_of(a);
  const int64_t step = a.leading_dense_layers() + 1;
  out.set("nope_layer_interval"_key, nope > 0 ? nope : -1);
  out.set("interleave_moe_layer_step"_key, step);
  out.set("inhomogeneous_layer_cycle_interval"_key, a.cycle);
  out.set("use_qk_norm"_key, has_llama4_qk_norm(a));
  if (nope > 0) out.set("temperature_tuning"_key, a.layers[nope - 1].temperature.has_value());
  if (a.widest_window() > 0) out.set("chunk_attn_window_size"_key, a.widest_window());
  if (a.experts() != nullptr) write_maxtext_experts(a, out);
}

// A list that is null or empty stands for a regular pattern.
Json listed_or(const HfConfig& config, const char* key, const Json& otherwise) {
  const Json& listed = member(config.json(), key);
  if (!listed.is_null() && !listed.is_array())
    fail("{}: {} must be a list. Correct it.", config.origin(), key);
  return listed.is_null() ? otherwise : listed;
}

void read_hf_llama4(const HfConfig& config, Architecture& a) {
  Experts experts = read_hf_experts(config, ExpertSize::kOfMlp, a);
  experts.shared = 1;
  experts.routing = llama4_routing();
  // Older configs have a number here.
  const Json& tunes = member(config.json(), "attn_temperature_tuning");
  std::optional<TemperatureTuning> temperature;
  if (tunes != false && tunes != 0)
    temperature = {config.number("attn_scale"), config.positive("floor_scale")};
  const int64_t step = config.positive("interleave_moe_layer_step");
  Json regular = Json::array();
  for (int64_t layer = step - 1; layer < a.depth(); layer += step) regular.push_back(layer);
  const Json moe_layers = listed_or(config, "moe_layers", regular);
  const Json ropes = listed_or(config, "no_rope_layers", Json::array());
  const Json types = listed_or(config, "layer_types", Json::array());
  for (int64_t number = 0; number < a.depth(); ++number) {
    LayerSpec& layer = a.layers[number];
    const bool has_rope = number < std::ssize(ropes)
                              ? ropes[number] != 0
                              : (number + 1) % config.positive("no_rope_layer_interval") != 0;
    set_llama4_positions(layer, has_rope, config.flag("use_qk_norm"), temperature);
    layer.is_chunked = number < std::ssize(types) ? types[number] == kChunkedLayers : has_rope;
    if (layer.is_chunked) layer.window = config.positive("attention_chunk_size", 0);
    const bool has_experts =
        std::find(moe_layers.begin(), moe_layers.end(), number) != moe_layers.end();
    layer.mlp = has_experts ? 0 : config.positive("intermediate_size_mlp");
    if (has_experts) layer.experts = experts;
  }
  a.cycle = std::lcm(std::max<int64_t>(nope_interval_of(a), 1), a.leading_dense_layers() + 1);
}

void write_hf_llama4(const Architecture& a, Json& config) {
  Json ropes = Json::array();
  Json types = Json::array();
  Json moe_layers = Json::array();
  config["attn_temperature_tuning"] = false;
  for (const LayerSpec& layer : a.layers) {
    if (layer.experts) moe_layers.push_back(ropes.size());
    ropes.push_back(layer.has_rope ? 1 : 0);
    types.push_back(layer.window > 0 ? kChunkedLayers : kFullLayers);
    if (layer.mlp > 0) config["intermediate_size_mlp"] = layer.mlp;
    if (const auto& tuning = layer.temperature) {
      config.update({{"attn_temperature_tuning", true},
                     {"attn_scale", tuning->scale},
                     {"floor_scale", tuning->floor_scale}});
    }
  }
  config.update({{"no_rope_layers", ropes},
                 {"layer_types", types},
                 {"moe_layers", moe_layers},
                 {"interleave_moe_layer_step", a.leading_dense_layers() + 1},
                 {"use_qk_norm", has_llama4_qk_norm(a)}});
  if (a.widest_window() > 0) config["attention_chunk_size"] = a.widest_window();
  if (a.experts() != nullptr)
    write_hf_experts(*a.experts(), ExpertSize::kOfMlp, {"num_local_experts"}, config);
}

constexpr const char* kLlama4Scaling =
    "MaxText fixes Llama's RoPE scaling at a factor of 8 with frequency factors of 1 and 4, and no "
    "setting changes it.";

}  // namespace

// Every few layers have experts in place of the MLP, and every few have no RoPE and attend to
// everything, while the rest attend within chunks.
Family llama4_family() {
  return {
      .title = "Llama 4",
      .maxtext = {.decoder_block = "llama4",
                  .read = read_maxtext_llama4,
                  .write = write_maxtext_llama4,
                  .scan = {.kind = ScanLayout::kStackPerPlace},
                  .behaviour_keys = {"chunk_attn_window_size"_key, "nope_layer_interval"_key,
                                     "temperature_tuning"_key, "use_qk_norm"_key},
                  .keys = {{Property::kSlidingWindow, "chunk_attn_window_size"}}},
      .hf = {.model_type = "llama4_text",
             .causal_lm_class = "Llama4ForCausalLM",
             .multimodal_model_type = "llama4",
             .multimodal_class = "Llama4ForConditionalGeneration",
             .defaults = {{"vocab_size", 202048},
                          {"hidden_size", 5120},
                          {"intermediate_size", 8192},
                          {"intermediate_size_mlp", 16384},
                          {"num_hidden_layers", 48},
                          {"num_attention_heads", 40},
                          {"num_key_value_heads", 8},
                          {"head_dim", 128},
                          {"max_position_embeddings", 131072},
                          {"rms_norm_eps", 1e-5},
                          {"num_experts_per_tok", 1},
                          {"interleave_moe_layer_step", 1},
                          {"use_qk_norm", true},
                          {"no_rope_layer_interval", 4},
                          {"attention_chunk_size", 8192},
                          {"floor_scale", 8192},
                          {"attn_scale", 0.1}},
             .default_rope_theta = 5e5,
             .default_num_experts = 16,
             .read = read_hf_llama4,
             .write = write_hf_llama4,
             .keys = {{Property::kSlidingWindow, "attention_chunk_size"},
                      {Property::kQkNorm, "use_qk_norm"}},
             .rope_pairs = true,
             .published = {.fused_hf_experts = true, .hf_experts_inputs_first = true},
             .splits_experts_in = {Fp8Scheme::kChannels}},
      .vllm = {.why_no_layout = "MaxText has no converter that says where vLLM keeps its experts"},
      .describe_layer = describe_llama4_layer,
      .vision = &llama4_vision_tower(),
      .disagreements = {{Property::kRopeScaling, kLlama4Scaling}}};
}

}  // namespace tensorferry
