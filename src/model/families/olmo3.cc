#include "base/json.h"
#include "model/blocks/attention.h"
#include "model/blocks/mlp.h"
#include "model/blocks/sliding_window.h"
#include "model/families/all.h"
#include "model/hf_rope.h"

namespace tensorferry {
namespace {

constexpr int64_t kOlmoCycle = 4;

void describe_olmo3_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_attention(layer, *spec.grouped(), {.maxtext = "attention"});
  layer.norm(
      {Role::kPostAttentionNorm, "post_self_attention_layer_norm", "post_attention_layernorm"});
  add_plain_mlp(layer, spec);
  layer.norm({Role::kPostMlpNorm, "post_mlp_layer_norm", "post_feedforward_layernorm"});
}

void set_olmo3_layers(bool biases, QkNorm qk_norm, Architecture& a) {
  set_attention_biases(a, biases, biases);
  set_qk_norm(a, qk_norm);
  for (LayerSpec& layer : a.layers)
    layer.norms = {.before_blocks = false, .after_attention = true, .after_mlp = true};
}

void read_maxtext_olmo3(const ModelSettings& settings, Architecture& a) {
  const bool spans_heads = settings.text("model_name"_key).starts_with("olmo3");
  const QkNorm norm = spans_heads ? QkNorm::kAcrossHeads : QkNorm::kPerHead;
  set_olmo3_layers(settings.flag("attention_bias"_key),
                   settings.flag("use_qk_norm"_key) ? norm : QkNorm::kNone, a);
  read_maxtext_window_cycle(settings, kOlmoCycle, a);
}

void write_maxtext_olmo3(const Architecture& a, SettingsWriter& out) {
  out.set("attention_bias"_key, a.layers[0].grouped()->qkv_bias);
  write_maxtext_window(a, out);
}

void read_hf_olmo3(const HfConfig& config, Architecture& a) {
  set_olmo3_layers(config.flag("attention_bias"), QkNorm::kAcrossHeads, a);
  a.cycle = kOlmoCycle;
  read_hf_window_cycle(config, kOlmoCycle, a);
  const HfConfig parameters = config.child("rope_parameters");
  const Rope global =
      read_hf_rope(config, parameters.has(kFullLayers) ? parameters.child(kFullLayers) : parameters,
                   {"rope_theta", "rope_scaling", a.family->hf.default_rope_theta});
  set_rope_by_window(a, global,
                     read_hf_rope(config, parameters.child(kSlidingLayers), {"", "", global.base}));
}

void write_hf_olmo3(const Architecture& a, Json& config) {
  write_hf_rope(a.global_layer().rope, config);
  write_hf_windows(a, config);
  config["attention_bias"] = a.layers[0].grouped()->qkv_bias;
  config["rope_parameters"] = {{kFullLayers, rope_parameters(a.global_layer().rope)},
                               {kSlidingLayers, rope_parameters({a.local_layer().rope.base})}};
}

}  // namespace

// It has norms after each block and none before, and three sliding layers to each full one.
Family olmo3_family() {
  return {.title = "OLMo 3",
          .maxtext = {.decoder_block = "olmo3",
                      .read = read_maxtext_olmo3,
                      .write = write_maxtext_olmo3,
                      .default_version = MaxTextVersion::kE591f30,
                      .lora_modules =
                          "decoder/layers.*/(attention/(query|key|value|out)|mlp/(wi_0|wi_1|wo))"},
          .hf = {.model_type = "olmo3",
                 .causal_lm_class = "Olmo3ForCausalLM",
                 .defaults = {{"vocab_size", 50304},
                              {"hidden_size", 4096},
                              {"intermediate_size", 11008},
                              {"max_position_embeddings", 2048},
                              {"num_hidden_layers", 32},
                              {"num_attention_heads", 32},
                              {"rms_norm_eps", 1e-05},
                              {"sliding_window", 4096}},
                 .default_rope_theta = 5e5,
                 .read = read_hf_olmo3,
                 .write = write_hf_olmo3,
                 .has_rope_by_layer_type = true},
          .describe_layer = describe_olmo3_layer,
          .disagreements = {
              {Property::kLocalRopeScaling,
               "MaxText applies YaRN in every layer, and transformers only in those with full "
               "attention. No MaxText setting changes that, so their logits differ."}}};
}

}  // namespace tensorferry
