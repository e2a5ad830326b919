#include "base/json.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

Dim per_layer_width(const Module& module, const char* logical) {
  return {logical, module.architecture().per_layer_input->size, "hidden_size_per_layer_input"};
}

void describe_per_layer_embedder(const Module& root) {
  const Architecture& a = root.architecture();
  if (!a.per_layer_input) return;
  const Module embedder = root.under("decoder.per_layer_embedder", "model");
  const int64_t all_layers = a.depth() * a.per_layer_input->size;
  embedder.table(
      {Role::kPerLayerEmbedding, "embed_tokens_per_layer", "embed_tokens_per_layer.weight"},
      {"vocab", a.per_layer_input->vocab, "vocab_size_per_layer_input"},
      {"embed_vocab", all_layers});
  embedder.dense(
      {Role::kPerLayerModelProjection, "per_layer_model_projection", "per_layer_model_projection"},
      {root.embed()}, {{"mlp", all_layers}});
  embedder.norm(
      {Role::kPerLayerProjectionNorm, "per_layer_projection_norm", "per_layer_projection_norm"},
      per_layer_width(root, ""));
}

void describe_gemma4_small_layer(const Module& layer, const LayerSpec& spec, int64_t number) {
  static const auto describe_usual_layer = gemma4_family().describe_layer;
  describe_usual_layer(layer, spec, number);
  if (!layer.architecture().per_layer_input) return;
  const Dim width = per_layer_width(layer, "mlp");
  layer.dense({Role::kPerLayerInputGate, "per_layer_input_gate", "per_layer_input_gate"},
              {layer.embed()}, {width});
  layer.dense({Role::kPerLayerProjection, "per_layer_projection", "per_layer_projection"}, {width},
              {layer.embed()});
  layer.norm(
      {Role::kPostPerLayerInputNorm, "post_per_layer_input_norm", "post_per_layer_input_norm"});
}

// Each of the last layers uses the keys and values of the last layer of its type before them.
void share_kv(int64_t count, bool doubles_mlp, Architecture& a) {
  const int64_t first = a.depth() - count;
  bool lacks_source = false;
  for (int64_t number = first; first > 0 && number < a.depth(); ++number) {
    LayerSpec& layer = a.layers[number];
    int64_t source = first - 1;
    while (source > 0 && a.layers[source].window != layer.window) --source;
    lacks_source |= a.layers[source].window != layer.window;
    layer.grouped()->kv_shared_layer = source;
    if (doubles_mlp) layer.mlp *= 2;
  }
  if (lacks_source)
    a.unsupported.emplace_back("a num_kv_shared_layers that leaves no keys for one type of layer");
}

// MaxText always has the norms after the blocks here, and never experts or keys as values.
void read_maxtext_gemma4_small(const ModelSettings& settings, Architecture& a) {
  if (settings.text("model_name"_key) == "gemma4-e2b") a.cycle = 5;
  const int64_t mlp = a.mlp();
  gemma4_family().maxtext.read(settings, a);
  for (LayerSpec& layer : a.layers) {
    layer.norms = {.after_attention = true, .after_mlp = true};
    layer.grouped()->k_eq_v = false;
    layer.mlp = mlp;
    layer.experts.reset();
  }
  share_kv(settings.count("num_kv_shared_layers"_key), settings.flag("use_double_wide_mlp"_key), a);
  if (const int64_t size = settings.count("hidden_size_per_layer_input"_key); size > 0)
    a.per_layer_input = {size, settings.positive("vocab_size_per_layer_input"_key)};
}

bool has_double_wide_mlp(const Architecture& a) { return a.layers.back().mlp != a.mlp(); }

void write_maxtext_gemma4_small(const Architecture& a, SettingsWriter& out) {
  gemma4_family().maxtext.write(a, out);
  out.set("num_kv_shared_layers"_key, a.kv_shared_layers());
  out.set("use_double_wide_mlp"_key, has_double_wide_mlp(a));
  out.set("hidden_size_per_layer_input"_key, a.per_layer_input ? a.per_layer_input->size : 0);
  if (a.per_layer_input) out.set("vocab_size_per_layer_input"_key, a.per_layer_input->vocab);
}

int64_t hf_count(const HfConfig& config, const char* key) {
  return config.number(key, 0) == 0 ? 0 : config.positive(key);
}

bool is_hf_gemma4_small(const HfConfig& config) {
  return hf_count(config, "hidden_size_per_layer_input") > 0 ||
         hf_count(config, "num_kv_shared_layers") > 0;
}

void read_hf_gemma4_small(const HfConfig& config, Architecture& a) {
  gemma4_family().hf.read(config, a);
  a.cycle = &a.global_layer() - a.layers.data() + 1;
  const int64_t shared = hf_count(config, "num_kv_shared_layers");
  share_kv(shared, config.flag("use_double_wide_mlp"), a);
  if (const int64_t size = hf_count(config, "hidden_size_per_layer_input"); size > 0)
    a.per_layer_input = {size, config.positive("vocab_size_per_layer_input")};
  if (shared >= a.depth()) a.unsupported.emplace_back("no layer with keys and values of its own");
  for (const char* key : {"attention_k_eq_v", "enable_moe_block"}) {
    if (config.flag(key)) a.unsupported.push_back(fmt::format("{}: true", key));
  }
}

void write_hf_gemma4_small(const Architecture& a, Json& config) {
  gemma4_family().hf.write(a, config);
  config["num_kv_shared_layers"] = a.kv_shared_layers();
  config["use_double_wide_mlp"] = has_double_wide_mlp(a);
  if (!a.per_layer_input) return;
  config["hidden_size_per_layer_input"] = a.per_layer_input->size;
  config["vocab_size_per_layer_input"] = a.per_layer_input->vocab;
}

}  // namespace

// Gemma 4 E2B and E4B. Each layer also gets an embedding of its own, and the last layers reuse
// earlier keys and values. MaxText has neither of their towers.
Family gemma4_small_family() {
  Family family = gemma4_family();
  family.title = "Gemma 4 E";
  MaxTextTraits& maxtext = family.maxtext;
  maxtext.decoder_block = "gemma4_small";
  maxtext.read = read_maxtext_gemma4_small;
  maxtext.write = write_maxtext_gemma4_small;
  maxtext.scans = [](const ModelSettings&) { return false; };
  maxtext.size_keys.insert(maxtext.size_keys.end(),
                           {"hidden_size_per_layer_input"_key, "vocab_size_per_layer_input"_key,
                            "num_kv_shared_layers"_key});
  maxtext.switch_keys = {"use_double_wide_mlp"_key, "v_norm_with_scale"_key};
  maxtext.keys[Property::kSlidingWindow] = "sliding_window_size and model_name";

  family.hf.claims = is_hf_gemma4_small;
  family.hf.read = read_hf_gemma4_small;
  family.hf.write = write_hf_gemma4_small;
  family.vllm.why_no_layout =
      "MaxText has no converter that says where vLLM keeps its shared keys and values";
  family.describe_layer = describe_gemma4_small_layer;
  family.describe_extras = describe_per_layer_embedder;
  family.vision = nullptr;
  return family;
}

}  // namespace tensorferry
