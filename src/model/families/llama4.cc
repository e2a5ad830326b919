#include "model/blocks/blocks.h"
#include "model/blocks/experts.h"
#include "model/families/blueprints.h"

namespace tensorferry {
namespace {

// Every few layers have experts in place of the MLP. Envy is MaxText's model after Switch.
class Interleaved : public BlueprintFamily {
 public:
  using BlueprintFamily::BlueprintFamily;

  void describe_layer(WeightList& weights, int64_t layer) const override {
    const Architecture& a = weights.architecture();
    add_llama_attention(weights);
    const int64_t step = weights.model().settings.integer("interleave_moe_layer_step");
    const int64_t place = weights.model().form.scanned ? layer % a.cycle : layer;
    if (step < 1 || (place + 1) % step != 0) {
      add_gated_mlp(weights, "mlp");
    } else if (this == &envy()) {
      add_routed_experts(weights, {"MoeBlock_0"});
    } else {
      add_routed_experts(weights, {"Llama4MoEBlock_0.MoeBlock_0"});
      add_gated_mlp(weights, {"shared_", "Llama4MoEBlock_0.shared_experts", "mlp.shared_expert"},
                    {"mlp", a.experts->shared * a.experts->mlp});
    }
    if (a.post_mlp_norm) Modules(weights).norm("post_ffw_norm", embed_dim(a));
  }

  LayerSlot slot(const Architecture& a, int64_t layer) const override {
    return slot_in_cycle(a, layer);
  }

  // Llama 4's query and key norms have no weights.
  void read_maxtext(const Settings& settings, Architecture& a) const override {
    read_experts_beside_mlp(settings, a);
    a.cycle = settings.positive("inhomogeneous_layer_cycle_interval");
    a.qk_norm = this == &envy() && settings.flag("use_qk_norm");
    a.post_mlp_norm = this == &envy() && settings.flag("use_post_ffw_norm");
  }
};

}  // namespace

const Family& llama4() {
  static const Interleaved family("Llama 4", "llama4");
  return family;
}

const Family& envy() {
  static const Interleaved family("Envy", "envy");
  return family;
}

}  // namespace tensorferry
