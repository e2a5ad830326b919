#include "model/blocks/blocks.h"
#include "model/families/blueprints.h"

namespace tensorferry {
namespace {

class Gemma1 : public BlueprintFamily {
 public:
  Gemma1() : BlueprintFamily("Gemma", "gemma") {}

  void describe_layer(WeightList& weights, int64_t /*layer*/) const override {
    add_norm(weights, {"attention_norm", "pre_self_attention_norm", "input_layernorm"});
    add_attention(weights, "self_attention", {});
    add_norm(weights, {"mlp_norm", "pre_ffw_norm", "post_attention_layernorm"});
    add_gated_mlp(weights, "mlp");
  }
};

}  // namespace

const Family& gemma1() {
  static const Gemma1 family;
  return family;
}

}  // namespace tensorferry
