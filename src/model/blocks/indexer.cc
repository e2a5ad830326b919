#include "model/blocks/indexer.h"

#include "base/json.h"

namespace tensorferry {

void add_indexer(const Module& attention, const LayerSpec& spec, bool keeps_unused) {
  const Indexer& indexer = *spec.indexer;
  const Module module = attention.under("indexer", "indexer");
  const Dim heads{"q_heads", indexer.heads, "indexer_n_heads"};
  const Dim head{"kv", indexer.head_dim, "indexer_head_dim"};
  const auto settle = [&](Weight& weight) {
    weight.donor_layer = indexer.shared_layer;
    if (indexer.shared_layer) weight.hf.name.clear();
    if (indexer.shared_layer && !keeps_unused) weight.maxtext.name.clear();
  };
  settle(module.dense({Role::kIndexerQuery, "wq_b", "wq_b"},
                      {{"q_lora", spec.latent()->q_lora_rank, "q_lora_rank"}}, {heads, head}));
  settle(module.dense({Role::kIndexerKey, "wk", "wk"}, {module.embed()}, {head}));
  const Names norm{Role::kIndexerKeyNorm, "k_norm", "k_norm"};
  settle(module.norm(norm, head));
  settle(module.bias(norm, {{"norm", head.size, head.setting}}));
  settle(module.dense({Role::kIndexerWeights, "weights_proj", "weights_proj"}, {module.embed()},
                      {heads}));
}

std::vector<ModelKey> indexer_size_keys() {
  return {"indexer_n_heads"_key, "indexer_head_dim"_key};
}

Indexer read_maxtext_indexer(const ModelSettings& settings) {
  return {settings.positive("indexer_n_heads"_key), settings.positive("indexer_head_dim"_key),
          settings.positive("indexer_topk"_key)};
}

void write_maxtext_indexer(const Indexer& indexer, SettingsWriter& out) {
  out.set("indexer_n_heads"_key, indexer.heads);
  out.set("indexer_head_dim"_key, indexer.head_dim);
  out.set("indexer_topk"_key, indexer.top_k);
}

Indexer read_hf_indexer(const HfConfig& config) {
  return {config.positive("index_n_heads"), config.positive("index_head_dim"),
          config.positive("index_topk")};
}

void write_hf_indexer(const Indexer& indexer, Json& config) {
  config.update({{"index_n_heads", indexer.heads},
                 {"index_head_dim", indexer.head_dim},
                 {"index_topk", indexer.top_k}});
}

void use_indexer(const Indexer& indexer, const std::vector<bool>& is_full, Architecture& a) {
  if (!is_full[0]) a.unsupported.emplace_back("a first layer that shares an indexer");
  if (const LatentAttention* latent = a.latent();
      latent->q_lora_rank == 0 || indexer.head_dim < latent->qk_rope_head_dim) {
    fail(
        "an indexer needs a q_lora_rank above 0, and heads no smaller than qk_rope_head_dim. "
        "Correct the sizes.");
  }
  int64_t last_full = 0;
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    a.layers[layer].indexer = indexer;
    if (is_full[layer]) last_full = layer;
    if (last_full != layer) a.layers[layer].indexer->shared_layer = last_full;
  }
}

std::vector<bool> read_indexer_types(const HfConfig& config, const std::string& key,
                                     int64_t depth) {
  std::vector<bool> is_full;
  if (member(config.json(), key).is_string()) {
    for (const char letter : config.text(key)) is_full.push_back(letter == 'F');
  } else {
    for (const std::string& type : config.list(key)) is_full.push_back(type != "shared");
  }
  if (std::ssize(is_full) < depth) {
    fail("{}: {} has {} entries for {} layers. Give one for each layer.", config.origin(), key,
         is_full.size(), depth);
  }
  return is_full;
}

void write_indexer_types(const Architecture& a, Json& config) {
  Json& types = config["indexer_types"] = Json::array();
  for (const LayerSpec& layer : a.layers)
    types.push_back(layer.indexer->shared_layer ? "shared" : "full");
}

}  // namespace tensorferry
