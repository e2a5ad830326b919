#include "base/json.h"
#include "model/blocks/blocks.h"
#include "model/blocks/experts.h"
#include "model/blocks/linear_attention.h"
#include "model/families/blueprints.h"
#include "model/families/families.h"
#include "model/hf_model.h"

namespace tensorferry {
namespace {

// A cycle of linear attention layers and a gated full one, all with experts and a gated shared one.
// MaxText stores Qwen3-Next and Qwen3.5 alike.
class QwenHybrid : public Family {
 public:
  using Family::Family;

  bool centres_norms(Side /*side*/) const override { return true; }

  void describe_layer(WeightList& weights, int64_t layer) const override {
    const Architecture& a = weights.architecture();
    add_norm(weights, {"attention_norm", "input_layernorm", "input_layernorm"});
    if (a.is_linear(layer)) {
      add_linear_attention(weights, "attention", is_3_5());
    } else {
      add_attention(weights, "attention.attention", {});
    }
    add_norm(weights, {"mlp_norm", "post_attention_layernorm", "post_attention_layernorm"});
    add_routed_experts(weights, {"mlp.routed_experts"});
    add_gated_mlp(weights, {"shared_", "mlp.shared_expert", "mlp.shared_expert"},
                  {"mlp", a.experts->mlp});
    weights.kernel(
        {"shared_damper", "mlp.shared_expert_gate.kernel", "mlp.shared_expert_gate.weight"},
        {embed_dim(a)}, {{"", 1}});
  }

  LayerSlot slot(const Architecture& a, int64_t layer) const override {
    return slot_in_cycle(a, layer, "layer");
  }

  // Qwen3.5's has a blueprint, and is not converted.
  bool has_vision() const override { return is_3_5(); }
  void describe_vision(WeightList& weights) const override {
    return is_3_5() ? add_qwen_vision(weights, "Qwen3_5Moe") : Family::describe_vision(weights);
  }

  Variant published_variant() const override { return {.fused_hf_experts = is_3_5()}; }

  void read_hf(const HfConfig& config, Architecture& a) const override {
    read_hf_linear(config, a);
    read_hf_experts(config, ExpertSize::kOwn, a);
    add_shared_traits(a);
    a.rotated_share = read_rotated_share(config);
    a.experts->routing.norm_topk_prob = is_3_5() || config.flag("norm_topk_prob", true);
    if (config.positive("shared_expert_intermediate_size") != a.experts->mlp) {
      a.unsupported.emplace_back("a shared_expert_intermediate_size unlike moe_intermediate_size");
    }
  }

  void write_hf(const Architecture& a, Json& config) const override {
    write_hf_linear(a, config);
    write_hf_experts(a, ExpertSize::kOwn, {"num_experts"}, config);
    config["shared_expert_intermediate_size"] = a.experts->mlp;
    config["partial_rotary_factor"] = config["rope_parameters"]["partial_rotary_factor"] =
        a.rotated_share;
    if (!is_3_5()) config["norm_topk_prob"] = a.experts->routing.norm_topk_prob;
  }

  void read_maxtext(const Settings& settings, Architecture& a) const override {
    read_maxtext_linear(settings, a);
    read_maxtext_experts(settings, ExpertSize::kOwn, a);
    add_shared_traits(a);
    // MaxText's scaled rotary embeddings turn the whole head, and its partial ones do not scale.
    const bool is_partial = settings.flag("use_mrope") || settings.text("rope_type") == "default";
    if (is_partial) a.rope = a.window_rope = {a.rope.base};
    if (is_partial) a.rotated_share = settings.number("partial_rotary_factor");
    if (settings.flag("use_qk_norm")) a.unsupported.emplace_back("use_qk_norm=true");
    // The final norm is zero-centred, so no factor in its weights can stand for this one.
    if (a.tied && settings.flag("normalize_embedding_logits"))
      a.unsupported.emplace_back("normalize_embedding_logits=true");
  }

  void write_maxtext(const Architecture& a, Overrides& out) const override {
    write_maxtext_linear(a, out);
    write_maxtext_experts(a, out);
    out["partial_rotary_factor"] = format_setting(a.rotated_share);
    if (a.rotated_share < 1) out["rope_type"] = "default";
    if (!is_3_5()) return;
    // MaxText needs them to add up to the rotated pairs. Text turns all three alike.
    const auto pairs = static_cast<int64_t>(static_cast<double>(a.head_dim) * a.rotated_share) / 2;
    out["mrope_section"] = fmt::format("[{},{},{}]", (pairs + 2) / 3, (pairs + 1) / 3, pairs / 3);
  }

 private:
  bool is_3_5() const { return this == &qwen3_5(); }

  static void add_shared_traits(Architecture& a) {
    a.qk_norm = a.gated_queries = a.experts->shared_gate = true;
    a.experts->shared = 1;
    // transformers gives it to the convolution too, and MaxText does not.
    if (a.activation != "silu") a.unsupported.push_back("the activation " + a.activation);
  }
};

constexpr const char* kHybridDefaults =
    R"("hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 16,
       "num_key_value_heads": 2, "head_dim": 256, "partial_rotary_factor": 0.25,
       "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
       "linear_num_key_heads": 16, "linear_num_value_heads": 32, "moe_intermediate_size": 512,
       "shared_expert_intermediate_size": 512, "max_position_embeddings": 32768)";

}  // namespace

const Family& qwen3_next() {
  static const QwenHybrid family(
      {"Qwen3-Next", "qwen3_next", "qwen3_next", "Qwen3NextForCausalLM",
       fmt::format(R"({{{}, "vocab_size": 151936, "num_hidden_layers": 48,
                       "default expert count": 512, "num_experts_per_tok": 10}})",
                   kHybridDefaults)});
  return family;
}

const Family& qwen3_5() {
  static const QwenHybrid family(
      {"Qwen3.5", "qwen3_5", "qwen3_5_moe_text", "Qwen3_5MoeForCausalLM",
       fmt::format(R"({{{}, "vocab_size": 248320, "num_hidden_layers": 40,
                       "default expert count": 256, "num_experts_per_tok": 8}})",
                   kHybridDefaults),
       "qwen3_5_moe"});
  return family;
}

}  // namespace tensorferry
