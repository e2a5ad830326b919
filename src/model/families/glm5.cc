#include "base/json.h"
#include "model/blocks/indexer.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

// The published configs give a frequency, where transformers saves a list.
std::vector<bool> read_full_indexer_layers(const HfConfig& config, int64_t depth) {
  for (const char* key : {"indexer_types", "index_topk_pattern"}) {
    if (config.has(key)) return read_indexer_types(config, key, depth);
  }
  const int64_t frequency =
      config.number("index_topk_freq", 1) < 1 ? 1 : config.positive("index_topk_freq", 1);
  const auto offset = static_cast<int64_t>(
      std::clamp<double>(config.number("index_skip_topk_offset", 2), -kMaxLayers, kMaxLayers));
  std::vector<bool> is_full(depth);
  for (int64_t layer = 0; layer < depth; ++layer)
    is_full[layer] = std::max<int64_t>(layer - offset + 1, 0) % frequency == 0;
  return is_full;
}

void read_hf_glm5(const HfConfig& config, Architecture& a) {
  deepseek3_2_family().hf.read(config, a);
  Indexer indexer = *a.indexer();
  indexer.rope_interleave = true;
  use_indexer(indexer, read_full_indexer_layers(config, a.depth()), a);
}

void write_hf_glm5(const Architecture& a, Json& config) {
  deepseek3_2_family().hf.write(a, config);
  if (a.indexer() == nullptr) return;
  write_indexer_types(a, config);
  config["indexer_rope_interleave"] = a.indexer()->rope_interleave;
}

}  // namespace

// DeepSeek-V3.2 with an indexer that rotates pairs. From GLM-5.2 on, most layers share one.
Family glm5_family() {
  Family family = deepseek3_2_family();
  family.title = "GLM-5";
  MaxTextTraits& maxtext = family.maxtext;
  maxtext.decoder_block = "glm5";
  maxtext.claims = nullptr;
  maxtext.is_new_in_0_2_7 = true;
  maxtext.behaviour_keys.push_back("use_index_share"_key);

  HfTraits& hf = family.hf;
  hf.model_type = "glm_moe_dsa";
  hf.causal_lm_class = "GlmMoeDsaForCausalLM";
  decltype(hf.defaults) own = {{"vocab_size", 154880},
                               {"hidden_size", 6144},
                               {"intermediate_size", 12288},
                               {"num_hidden_layers", 78},
                               {"num_attention_heads", 64},
                               {"q_lora_rank", 2048},
                               {"v_head_dim", 256},
                               {"qk_nope_head_dim", 192},
                               {"n_group", 1},
                               {"topk_group", 1},
                               {"rms_norm_eps", 1e-5},
                               {"index_n_heads", 32},
                               {"max_position_embeddings", 202752}};
  own.merge(hf.defaults);
  hf.defaults = std::move(own);
  hf.read = read_hf_glm5;
  hf.write = write_hf_glm5;
  return family;
}

}  // namespace tensorferry
