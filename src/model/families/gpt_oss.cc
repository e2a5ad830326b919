#include "base/json.h"
#include "model/blocks/blocks.h"
#include "model/blocks/experts.h"
#include "model/families/families.h"
#include "model/hf_model.h"

namespace tensorferry {
namespace {

constexpr int64_t kGptOssCycle = 2;

// Sliding and full layers in turn, with sinks, biases everywhere, and experts that clamp.
class GptOss : public Family {
 public:
  GptOss()
      : Family({"GPT-OSS", "gpt_oss", "gpt_oss", "GptOssForCausalLM",
                R"({"vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880,
                    "max_position_embeddings": 131072,
                    "num_hidden_layers": 36, "num_attention_heads": 64, "num_key_value_heads": 8,
                    "head_dim": 64, "rms_norm_eps": 1e-5, "default rope_theta": 150000,
                    "sliding_window": 128, "attention_bias": true, "default expert count": 128,
                    "num_experts_per_tok": 4, "swiglu_limit": 7})"}) {}

  void describe_layer(WeightList& weights, int64_t /*layer*/) const override {
    add_llama_attention(weights, {}, "GptOssAttention");
    add_routed_experts(weights, {"GptOssMlp", ExpertSize::kOfMlp, "mlp", "router", {}, true});
  }

  std::string disagreement(const std::string& /*property*/) const override { return ""; }

  void read_hf(const HfConfig& config, Architecture& a) const override {
    read_hf_experts(config, ExpertSize::kOfMlp, a);
    a.qkv_bias = a.out_bias = config.flag("attention_bias");
    a.sinks = a.experts->biases = true;
    a.experts->routing.bias = RouterBias::kLogits;
    a.experts->limit = config.number("swiglu_limit");
    a.activation = kOffsetSwiglu;
    if (config.number("swiglu_alpha", kOffsetSwigluSlope) != kOffsetSwigluSlope)
      a.unsupported.emplace_back("another swiglu_alpha");
    a.cycle = kGptOssCycle;
    a.windows = cycled_windows(a.layers, kGptOssCycle, config.positive("sliding_window", 0));
    read_layer_types(config, a);
    if (config.has("rope_parameters") || config.json().contains("rope_scaling")) return;
    const HfConfig assumed = config.with_defaults(
        R"({"rope_scaling": {"rope_type": "yarn", "factor": 32, "truncate": false,
                             "original_max_position_embeddings": 4096}})");
    a.rope = a.window_rope = read_hf_rope(assumed, assumed.child("rope_parameters"),
                                          {"rope_theta", "rope_scaling", a.rope.base});
  }

  void write_hf(const Architecture& a, Json& config) const override {
    write_hf_experts(a, ExpertSize::kOfMlp, {"num_local_experts"}, config);
    write_windows(a, config);
    config.update({{"hidden_act", "silu"},
                   {"attention_bias", a.qkv_bias},
                   {"swiglu_limit", a.experts->limit}});
  }

  void read_maxtext(const Settings& settings, Architecture& a) const override {
    read_maxtext_experts(settings, ExpertSize::kOfMlp, a);
    read_window_cycle(settings, kGptOssCycle, a);
    a.qkv_bias = a.out_bias = settings.flag("attention_bias");
    a.sinks = settings.flag("attention_sink");
    a.experts->limit = settings.number("mlp_activations_limit");
    a.activation = a.activation == "sigmoid" ? kOffsetSwiglu : "GPT-OSS's gate on " + a.activation;
  }

  void write_maxtext(const Architecture& a, Overrides& out) const override {
    write_maxtext_experts(a, out);
    out["attention_bias"] = format_setting(a.qkv_bias);
    out["mlp_activations_limit"] = format_setting(a.experts->limit);
    if (a.widest_window() > 0) out["sliding_window_size"] = format_setting(a.widest_window());
  }
};

}  // namespace

const Family& gpt_oss() {
  static const GptOss family;
  return family;
}

}  // namespace tensorferry
