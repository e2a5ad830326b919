#include "model/blocks/gemma_layer.h"

#include "base/json.h"
#include "model/blocks/sliding_window.h"
#include "model/hf_model.h"

namespace tensorferry {
namespace {

// The norms in MaxText's Gemma layers ignore the setting.
constexpr double kGemmaLayerEpsilon = 1e-6;

}  // namespace

void add_gemma_attention_and_norms(const Module& layer, const LayerSpec& spec,
                                   GemmaLayerOptions options) {
  const auto add_norm = [&](Role::Kind role, const std::string& maxtext, const char* hf) {
    layer.norm({role, maxtext + options.suffix, hf}, options.norm_fold);
  };
  options.attention.maxtext += options.suffix;
  options.attention.norm_fold = options.norm_fold;
  add_norm(Role::kAttentionNorm, "pre_self_attention_norm", "input_layernorm");
  add_attention(layer, *spec.grouped(), options.attention);
  if (spec.norms.after_attention)
    add_norm(Role::kPostAttentionNorm, "post_self_attention_norm", "post_attention_layernorm");
  add_norm(Role::kMlpNorm, "pre_ffw_norm", "pre_feedforward_layernorm");
  if (spec.norms.after_mlp)
    add_norm(Role::kPostMlpNorm, "post_ffw_norm", "post_feedforward_layernorm");
}

void read_hf_gemma(const HfConfig& config, int64_t pattern, Architecture& a) {
  a.activation = read_activation(config, "hidden_activation", kTanhGelu);
  a.logit_cap = config.number("final_logit_softcapping", 0);
  for (LayerSpec& layer : a.layers) layer.norms = {.after_attention = true, .after_mlp = true};
  read_hf_window_cycle(config, pattern, a);
}

void write_hf_gemma(const Architecture& a, Json& config) {
  config.erase("hidden_act");
  config["hidden_activation"] = a.activation;
  config["final_logit_softcapping"] = a.logit_cap == 0 ? Json() : Json(a.logit_cap);
  write_hf_windows(a, config);
}

void read_maxtext_gemma(const ModelSettings& settings, int64_t pattern, Architecture& a) {
  const LayerNorms norms{.after_attention = settings.flag("use_post_attn_norm"_key),
                         .after_mlp = settings.flag("use_post_ffw_norm"_key)};
  const double cap = settings.number("attn_logits_soft_cap"_key);
  for (LayerSpec& layer : a.layers) {
    layer.norms = norms;
    layer.attention_cap = cap;
  }
  cycle_windows(a, pattern, settings.count("sliding_window_size"_key));
  if (a.epsilon != kGemmaLayerEpsilon) {
    a.unsupported.push_back(
        fmt::format("a norm epsilon of {} at the end but always {} in the layers", a.epsilon,
                    kGemmaLayerEpsilon));
  }
  if (a.tied && !settings.flag("normalize_embedding_logits"_key))
    a.unsupported.emplace_back("normalize_embedding_logits=false");
}

void write_maxtext_gemma(const Architecture& a, SettingsWriter& out) {
  out.set("attn_logits_soft_cap"_key, a.global_layer().attention_cap);
  out.set("final_logits_soft_cap"_key, a.logit_cap);
  write_maxtext_window(a, out);
}

}  // namespace tensorferry
