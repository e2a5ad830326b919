#include "model/blocks/blocks.h"
#include "model/families/families.h"

namespace tensorferry {
namespace {

class Llama : public Family {
 public:
  Llama()
      : Family({"Llama", "llama2", "llama", "LlamaForCausalLM",
                R"({"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
                    "max_position_embeddings": 2048,
                    "num_hidden_layers": 32, "num_attention_heads": 32})"}) {}

  // MaxText does not scale the scores, so the queries carry the scale.
  void describe_layer(WeightList& weights, int64_t /*layer*/) const override {
    add_llama_layer(weights, Fold::over_root_of(weights.architecture().query_scalar));
  }

  void read_maxtext(const Settings& settings, Architecture& a) const override {
    a.attention_cap = settings.number("attn_logits_soft_cap");
  }
};

}  // namespace

const Family& llama() {
  static const Llama family;
  return family;
}

}  // namespace tensorferry
