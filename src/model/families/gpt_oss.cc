#include "base/json.h"
#include "model/blocks/attention.h"
#include "model/blocks/experts.h"
#include "model/blocks/sliding_window.h"
#include "model/families/all.h"
#include "model/hf_rope.h"

namespace tensorferry {
namespace {

constexpr int64_t kGptOssCycle = 2;

void describe_gpt_oss_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_llama_attention(layer, spec, {.maxtext = "GptOssAttention"});
  add_routed_experts(layer.under("GptOssMlp", "mlp"), *spec.experts,
                     {.size = ExpertSize::kOfMlp, .hf_router = "router", .hf_interleaves = true});
}

void set_biases_and_sinks(bool biases, bool sinks, Architecture& a) {
  set_attention_biases(a, biases, biases);
  for (LayerSpec& layer : a.layers) layer.grouped()->sinks = sinks;
}

void read_maxtext_gpt_oss(const ModelSettings& settings, Architecture& a) {
  Experts experts = read_maxtext_experts(settings, ExpertSize::kOfMlp, a);
  experts.limit = settings.number("mlp_activations_limit"_key);
  replace_mlps(a, experts);
  read_maxtext_window_cycle(settings, kGptOssCycle, a);
  set_biases_and_sinks(settings.flag("attention_bias"_key), settings.flag("attention_sink"_key), a);
  a.activation = a.activation == "sigmoid" ? kOffsetSwiglu : "GPT-OSS's gate on " + a.activation;
}

void write_maxtext_gpt_oss(const Architecture& a, SettingsWriter& out) {
  write_maxtext_experts(a, out);
  write_maxtext_window(a, out);
  out.set("attention_bias"_key, a.layers[0].grouped()->qkv_bias);
  out.set("mlp_activations_limit"_key, a.experts()->limit);
}

void read_hf_gpt_oss(const HfConfig& config, Architecture& a) {
  Experts experts = read_hf_experts(config, ExpertSize::kOfMlp, a);
  experts.biases = true;
  experts.routing.bias = RouterBias::kLogits;
  experts.limit = config.number("swiglu_limit");
  replace_mlps(a, experts);
  set_biases_and_sinks(config.flag("attention_bias"), true, a);
  a.activation = kOffsetSwiglu;
  if (config.number("swiglu_alpha", kOffsetSwigluSlope) != kOffsetSwigluSlope)
    a.unsupported.emplace_back("another swiglu_alpha");
  a.cycle = kGptOssCycle;
  read_hf_window_cycle(config, kGptOssCycle, a);
  if (config.has("rope_parameters") || config.json().contains("rope_scaling")) return;
  const Json usual = {{"rope_type", "yarn"},
                      {"factor", 32},
                      {"truncate", false},
                      {"original_max_position_embeddings", 4096}};
  const Rope yarn = read_hf_rope(config, {usual, config.origin()}, {"", "", a.layers[0].rope.base});
  set_rope_by_window(a, yarn, yarn);
}

void write_hf_gpt_oss(const Architecture& a, Json& config) {
  write_hf_experts(*a.experts(), ExpertSize::kOfMlp, {"num_local_experts"}, config);
  write_hf_windows(a, config);
  config.update({{"hidden_act", "silu"},
                 {"attention_bias", a.layers[0].grouped()->qkv_bias},
                 {"swiglu_limit", a.experts()->limit}});
}

}  // namespace

// Sliding and full layers alternate. It has sinks, biases everywhere, and experts that clamp.
Family gpt_oss_family() {
  return {.title = "GPT-OSS",
          .maxtext = {.decoder_block = "gpt_oss",
                      .read = read_maxtext_gpt_oss,
                      .write = write_maxtext_gpt_oss,
                      .default_version = MaxTextVersion::kE591f30,
                      .lora_modules = "decoder/layers.*/GptOssAttention/(query|key|value|out)"},
          .hf = {.model_type = "gpt_oss",
                 .causal_lm_class = "GptOssForCausalLM",
                 .defaults = {{"vocab_size", 201088},
                              {"hidden_size", 2880},
                              {"intermediate_size", 2880},
                              {"max_position_embeddings", 131072},
                              {"num_hidden_layers", 36},
                              {"num_attention_heads", 64},
                              {"num_key_value_heads", 8},
                              {"head_dim", 64},
                              {"rms_norm_eps", 1e-05},
                              {"sliding_window", 128},
                              {"attention_bias", true},
                              {"num_experts_per_tok", 4},
                              {"swiglu_limit", 7}},
                 .default_rope_theta = 150000,
                 .default_num_experts = 128,
                 .read = read_hf_gpt_oss,
                 .write = write_hf_gpt_oss},
          .describe_layer = describe_gpt_oss_layer};
}

}  // namespace tensorferry
