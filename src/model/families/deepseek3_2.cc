#include "model/blocks/blocks.h"
#include "model/families/blueprints.h"
#include "model/families/families.h"

namespace tensorferry {
namespace {

// V3, with an indexer that picks the keys that each query attends to.
class DeepSeek32 : public BlueprintFamily {
 public:
  DeepSeek32() : BlueprintFamily("DeepSeek-V3.2", "deepseek") {}

  bool claims(const Settings& settings) const override { return settings.flag("use_indexer"); }

  void describe_layer(WeightList& weights, int64_t layer) const override {
    deepseek3().describe_layer(weights, layer);
    const Modules indexer = Modules(weights).under("self_attention.indexer");
    const Dim embed = embed_dim(weights.architecture());
    const Dim heads = indexer.size("indexer_n_heads", "q_heads");
    const Dim head = indexer.size("indexer_head_dim", "kv");
    indexer.dense("wq_b", {indexer.size("q_lora_rank", "q_lora")}, {heads, head});
    indexer.dense("wk", {embed}, {head});
    indexer.layer_norm("k_norm", head);
    indexer.dense("weights_proj", {embed}, {heads});
  }

  LayerSlot slot(const Architecture& a, int64_t layer) const override {
    return deepseek3().slot(a, layer);
  }

  void read_maxtext(const Settings& settings, Architecture& a) const override {
    deepseek3().read_maxtext(settings, a);
  }
};

}  // namespace

const Family& deepseek3_2() {
  static const DeepSeek32 family;
  return family;
}

}  // namespace tensorferry
