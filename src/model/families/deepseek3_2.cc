#include "model/families/all.h"

namespace tensorferry {
namespace {

void describe_deepseek3_2_layer(const Module& layer, const LayerSpec& spec, int64_t number) {
  static const auto describe_v3_layer = deepseek3_family().describe_layer;
  describe_v3_layer(layer, spec, number);
  const Module indexer = layer.under("self_attention.indexer");
  const Dim heads = indexer.size("indexer_n_heads"_key, "q_heads");
  const Dim head = indexer.size("indexer_head_dim"_key, "kv");
  indexer.dense("wq_b", {indexer.size("q_lora_rank"_key, "q_lora")}, {heads, head});
  indexer.dense("wk", {layer.embed()}, {head});
  indexer.layer_norm("k_norm", head);
  indexer.dense("weights_proj", {layer.embed()}, {heads});
}

}  // namespace

// V3, with an indexer that picks the keys that each query attends to.
Family deepseek3_2_family() {
  Family family{.title = "DeepSeek-V3.2",
                .maxtext = deepseek3_family().maxtext,
                .describe_layer = describe_deepseek3_2_layer};
  family.maxtext.claims = [](const ModelSettings& settings) {
    return settings.flag("use_indexer"_key);
  };
  family.maxtext.default_version = MaxTextVersion::k0_2_7;
  return family;
}

}  // namespace tensorferry
