#include "base/json.h"
#include "model/blocks/blocks.h"
#include "model/families/families.h"
#include "model/hf_model.h"

namespace tensorferry {
namespace {

constexpr int64_t kOlmoCycle = 4;
constexpr double kDefaultBase = 5e5;

// Norms after each block and none before, and three sliding layers to each full one.
class Olmo3 : public Family {
 public:
  Olmo3()
      : Family({"OLMo 3", "olmo3", "olmo3", "Olmo3ForCausalLM",
                R"({"vocab_size": 50304, "hidden_size": 4096, "intermediate_size": 11008,
                    "max_position_embeddings": 2048,
                    "num_hidden_layers": 32, "num_attention_heads": 32, "rms_norm_eps": 1e-5,
                    "sliding_window": 4096})"}) {}

  void describe_layer(WeightList& weights, int64_t /*layer*/) const override {
    add_attention(weights, "attention", {});
    add_norm(weights,
             {"post_attention_norm", "post_self_attention_layer_norm", "post_attention_layernorm"});
    add_gated_mlp(weights, "mlp");
    add_norm(weights, {"post_mlp_norm", "post_mlp_layer_norm", "post_feedforward_layernorm"});
  }

  std::string disagreement(const std::string& property) const override {
    return property == kWindowScalingProperty
               ? "MaxText applies YaRN in every layer, and transformers only in those with full "
                 "attention. No "
                 "MaxText setting changes that, so their logits differ."
               : "";
  }

  void read_hf(const HfConfig& config, Architecture& a) const override {
    place_norms(a);
    a.qk_norm = a.qk_norm_spans_heads = true;
    a.qkv_bias = a.out_bias = config.flag("attention_bias");
    a.cycle = kOlmoCycle;
    a.windows = cycled_windows(a.layers, kOlmoCycle, config.positive("sliding_window", 0));
    read_layer_types(config, a);
    const HfConfig parameters = config.child("rope_parameters");
    a.rope = read_hf_rope(
        config, parameters.has("full_attention") ? parameters.child("full_attention") : parameters,
        {"rope_theta", "rope_scaling", kDefaultBase});
    a.window_rope =
        read_hf_rope(config, parameters.child("sliding_attention"), {"", "", a.rope.base});
  }

  void write_hf(const Architecture& a, Json& config) const override {
    write_windows(a, config);
    config["attention_bias"] = a.qkv_bias;
    config["rope_parameters"] = {{"full_attention", rope_parameters(a.rope)},
                                 {"sliding_attention", rope_parameters({a.window_rope.base})}};
  }

  void read_maxtext(const Settings& settings, Architecture& a) const override {
    place_norms(a);
    read_window_cycle(settings, kOlmoCycle, a);
    a.qk_norm = settings.flag("use_qk_norm");
    a.qk_norm_spans_heads = a.qk_norm && settings.text("model_name").starts_with("olmo3");
    a.qkv_bias = a.out_bias = settings.flag("attention_bias");
  }

  void write_maxtext(const Architecture& a, Overrides& out) const override {
    out["attention_bias"] = format_setting(a.qkv_bias);
    if (a.widest_window() > 0) out["sliding_window_size"] = format_setting(a.widest_window());
  }

 private:
  static void place_norms(Architecture& a) {
    a.pre_norms = false;
    a.post_attention_norm = a.post_mlp_norm = true;
  }
};

}  // namespace

const Family& olmo3() {
  static const Olmo3 family;
  return family;
}

}  // namespace tensorferry
