#include "base/json.h"
#include "model/blocks/blocks.h"
#include "model/blocks/experts.h"
#include "model/families/families.h"

namespace tensorferry {
namespace {

// Mistral, with experts for its MLP.
class Mixtral : public Family {
 public:
  Mixtral()
      : Family({"Mixtral", "mixtral", "mixtral", "MixtralForCausalLM",
                R"({"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336,
                    "max_position_embeddings": 131072,
                    "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
                    "rms_norm_eps": 1e-5, "default rope_theta": 1e6, "default expert count": 8,
                    "num_experts_per_tok": 2})"}) {}

  void describe_layer(WeightList& weights, int64_t /*layer*/) const override {
    add_llama_attention(weights, Fold::over_root_of(weights.architecture().query_scalar));
    const char* hf = weights.model().variant.legacy_moe_module ? "block_sparse_moe" : "mlp";
    add_routed_experts(weights, {"MoeBlock_0", ExpertSize::kOfMlp, hf, "gate", {"w1", "w3", "w2"}});
  }

  void read_hf(const HfConfig& config, Architecture& a) const override {
    mistral().read_hf(config, a);
    read_hf_experts(config, ExpertSize::kOfMlp, a);
  }

  void write_hf(const Architecture& a, Json& config) const override {
    mistral().write_hf(a, config);
    write_hf_experts(a, ExpertSize::kOfMlp, {"num_local_experts"}, config);
  }

  void read_maxtext(const Settings& settings, Architecture& a) const override {
    read_maxtext_experts(settings, ExpertSize::kOfMlp, a);
  }

  void write_maxtext(const Architecture& a, Overrides& out) const override {
    write_maxtext_experts(a, out);
  }
};

}  // namespace

const Family& mixtral() {
  static const Mixtral family;
  return family;
}

}  // namespace tensorferry
