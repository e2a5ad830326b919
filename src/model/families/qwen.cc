#include "base/json.h"
#include "model/blocks/blocks.h"
#include "model/families/families.h"
#include "model/hf_model.h"

namespace tensorferry {
namespace {

constexpr const char* kQwenDefaults =
    R"("vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
       "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 32,
       "sliding_window": 4096, "max_window_layers": 28, "max_position_embeddings": 32768)";

// Both sides scale the scores at run time, so nothing is folded.
class Qwen : public Family {
 public:
  using Family::Family;

  void describe_layer(WeightList& weights, int64_t /*layer*/) const override {
    add_llama_layer(weights, {});
  }

  void read_hf(const HfConfig& config, Architecture& a) const override {
    a.qkv_bias = this == &qwen2();
    a.qk_norm = this == &qwen3();
    if (!config.flag("use_sliding_window")) return;
    const auto first = static_cast<int64_t>(config.number("max_window_layers"));
    for (int64_t layer = std::max<int64_t>(first, 0); layer < a.layers; ++layer) {
      a.windows[layer] = config.positive("sliding_window", 0);
    }
    read_layer_types(config, a);
  }

  void write_hf(const Architecture& a, Json& config) const override {
    config["use_sliding_window"] = a.widest_window() > 0;
    if (a.widest_window() > 0) return;
    config.emplace("sliding_window", nullptr);
    if (config.contains("layer_types")) write_layer_types(a, config);
  }

  void read_maxtext(const Settings& settings, Architecture& a) const override {
    a.qkv_bias = this == &qwen2() && settings.flag("attention_bias");
    a.qk_norm = settings.flag("use_qk_norm");
  }
};

}  // namespace

const Family& qwen2() {
  static const Qwen family(
      {"Qwen2.5", "qwen2", "qwen2", "Qwen2ForCausalLM", fmt::format("{{{}}}", kQwenDefaults)});
  return family;
}

const Family& qwen3() {
  static const Qwen family({"Qwen3", "qwen3", "qwen3", "Qwen3ForCausalLM",
                            fmt::format(R"({{{}, "head_dim": 128}})", kQwenDefaults)});
  return family;
}

}  // namespace tensorferry
