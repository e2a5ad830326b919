#include "base/json.h"
#include "model/blocks/blocks.h"
#include "model/families/families.h"

namespace tensorferry {
namespace {

// MaxText's Mistral always attends to everything, whatever window the model was trained with.
class Mistral : public Family {
 public:
  Mistral()
      : Family({"Mistral", "mistral", "mistral", "MistralForCausalLM",
                R"({"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336,
                    "max_position_embeddings": 131072,
                    "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
                    "sliding_window": 4096})"}) {}

  void describe_layer(WeightList& weights, int64_t /*layer*/) const override {
    add_llama_layer(weights, Fold::over_root_of(weights.architecture().query_scalar));
  }

  void read_hf(const HfConfig& config, Architecture& a) const override {
    a.windows.assign(a.layers, config.positive("sliding_window", 0));
  }

  void write_hf(const Architecture& a, Json& config) const override {
    config["sliding_window"] = a.widest_window() > 0 ? Json(a.widest_window()) : Json();
  }
};

}  // namespace

const Family& mistral() {
  static const Mistral family;
  return family;
}

}  // namespace tensorferry
