#include "model/blocks/blocks.h"
#include "model/blocks/experts.h"
#include "model/families/blueprints.h"

namespace tensorferry {
namespace {

// Attention ends in a narrower latent, in which the experts work.
class Qwen3Custom : public BlueprintFamily {
 public:
  Qwen3Custom() : BlueprintFamily("Qwen3 custom MoE", "qwen3_custom_moe") {}

  void describe_layer(WeightList& weights, int64_t /*layer*/) const override {
    const Architecture& a = weights.architecture();
    const Modules layer(weights);
    const Modules attention = layer.under("self_attention");
    const Dim embed = embed_dim(a);
    const Dim latent = layer.size("attention_output_dim", "embed");
    const Dim heads = query_heads_dim(a);
    const Dim head = head_size_dim(a);
    layer.norm("pre_self_attention_layer_norm", embed);
    attention.dense("query", {embed}, {heads, head});
    for (const char* part : {"key", "value"})
      attention.dense(part, {embed}, {kv_heads_dim(a), head});
    if (a.qk_norm) {
      for (const char* norm : {"query_norm", "key_norm"}) attention.norm(norm, head);
    }
    attention.dense("out", {query_heads_dim(a, "heads"), head}, {latent});
    layer.norm("post_self_attention_layer_norm", embed);
    layer.norm("latent_norm", latent);
    add_routed_experts(weights, {.maxtext = "moe_block", .input_setting = "moe_expert_input_dim"});
    if (latent.size != a.embed)
      layer.dense("layer_up_projection", {{"mlp", latent.size, latent.setting}}, {embed});
  }

  void read_maxtext(const Settings& settings, Architecture& a) const override {
    read_experts_beside_mlp(settings, a);
    a.qk_norm = settings.flag("use_qk_norm");
  }
};

}  // namespace

const Family& qwen3_custom() {
  static const Qwen3Custom family;
  return family;
}

}  // namespace tensorferry
