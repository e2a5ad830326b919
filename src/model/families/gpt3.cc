#include "model/blocks/blocks.h"
#include "model/families/blueprints.h"

namespace tensorferry {
namespace {

// Layer norms that are stored less one, and a bias on everything.
class Gpt3 : public BlueprintFamily {
 public:
  Gpt3() : BlueprintFamily("GPT-3", "gpt3") {}

  bool centres_norms(Side /*side*/) const override { return true; }

  void describe_ends(WeightList& weights) const override {
    add_ends(weights, {}, {});
    Modules(weights).array("decoder.decoder_norm.bias",
                           {embed_dim(weights.architecture(), "norm")});
  }

  void describe_layer(WeightList& weights, int64_t /*layer*/) const override {
    const Architecture& a = weights.architecture();
    const Modules layer(weights);
    const Dim embed = embed_dim(a);
    const Dims heads = {query_heads_dim(a, "heads"), head_size_dim(a)};
    layer.layer_norm("pre_self_attention_norm", embed);
    if (weights.model().form.fused_qkv) {
      layer.biased("self_attention.qkv_proj", {embed}, {{"qkv", 3}, heads[0], heads[1]});
      layer.biased("self_attention.out", heads, {embed});
    } else {
      layer.biased_attention("self_attention", embed, heads);
    }
    const Dim inner = mlp_dim(a);
    layer.layer_norm("mlp.mlp_layer_norm", embed);
    for (const std::string& input :
         weights.model().form.gated_mlp ? Strings{"wi_0", "wi_1"} : Strings{"wi"}) {
      layer.under("mlp").biased(input, {embed}, {inner});
    }
    layer.biased("mlp.wo", {inner}, {embed});
  }
};

}  // namespace

const Family& gpt3() {
  static const Gpt3 family;
  return family;
}

}  // namespace tensorferry
