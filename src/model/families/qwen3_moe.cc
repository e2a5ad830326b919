#include "base/json.h"
#include "model/blocks/blocks.h"
#include "model/blocks/experts.h"
#include "model/families/families.h"

namespace tensorferry {
namespace {

// Qwen3, with experts for its MLP.
class Qwen3Moe : public Family {
 public:
  Qwen3Moe()
      : Family({"Qwen3-MoE", "qwen3_moe", "qwen3_moe", "Qwen3MoeForCausalLM",
                R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144,
                    "max_position_embeddings": 32768,
                    "num_hidden_layers": 24, "num_attention_heads": 32, "num_key_value_heads": 4,
                    "sliding_window": 4096, "default expert count": 128, "num_experts_per_tok": 8,
                    "moe_intermediate_size": 768})"}) {}

  void describe_layer(WeightList& weights, int64_t /*layer*/) const override {
    add_llama_attention(weights);
    add_routed_experts(weights, {"moe_block"});
  }

  void read_hf(const HfConfig& config, Architecture& a) const override {
    a.qk_norm = true;
    if (config.flag("use_sliding_window"))
      a.windows.assign(a.layers, config.positive("sliding_window", 0));
    read_hf_experts(config, ExpertSize::kOwn, a);
    a.experts->routing.norm_topk_prob = config.flag("norm_topk_prob");
  }

  // transformers 4 reads the first spelling, and 5 saves the second.
  void write_hf(const Architecture& a, Json& config) const override {
    qwen3().write_hf(a, config);
    write_hf_experts(a, ExpertSize::kOwn, {"num_experts", "num_local_experts"}, config);
    config["norm_topk_prob"] = a.experts->routing.norm_topk_prob;
  }

  void read_maxtext(const Settings& settings, Architecture& a) const override {
    qwen3().read_maxtext(settings, a);
    read_maxtext_experts(settings, ExpertSize::kOwn, a);
  }

  void write_maxtext(const Architecture& a, Overrides& out) const override {
    write_maxtext_experts(a, out);
  }
};

}  // namespace

const Family& qwen3_moe() {
  static const Qwen3Moe family;
  return family;
}

}  // namespace tensorferry
