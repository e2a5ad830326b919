#include "base/json.h"
#include "model/blocks/deepseek_layer.h"
#include "model/blocks/indexer.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

// MaxText prunes the indexers that are never used, unless they must fill a stack.
void describe_deepseek3_2_layer(const Module& layer, const LayerSpec& spec, int64_t number) {
  static const auto describe_v3_layer = deepseek3_family().describe_layer;
  describe_v3_layer(layer, spec, number);
  if (!spec.indexer) return;
  const bool keeps_unused =
      layer.model().form.scanned ||
      lowercase(layer.settings().text("prune_shared_indexers"_key)) == "false";
  add_indexer(layer.under("self_attention", "self_attn"), spec, keeps_unused);
}

// The pattern is repeated over the layers.
std::vector<bool> read_index_share_pattern(const ModelSettings& settings, int64_t depth) {
  std::vector<bool> is_full(depth, true);
  if (!settings.flag("use_index_share"_key)) return is_full;
  std::string pattern = lowercase(settings.text("index_share_pattern"_key));
  std::erase_if(pattern, [](char letter) { return letter == ',' || letter == ' '; });
  if (!pattern.starts_with('f') || pattern.find_first_not_of("fs") != std::string::npos ||
      depth % std::ssize(pattern) != 0) {
    fail(
        "{} must be Fs and Ss, start with F, and repeat a whole number of times in {} layers. "
        "Correct it.",
        settings.stated("index_share_pattern"_key), depth);
  }
  for (int64_t layer = 0; layer < depth; ++layer)
    is_full[layer] = pattern[layer % pattern.size()] == 'f';
  return is_full;
}

void read_maxtext_deepseek3_2(const ModelSettings& settings, Architecture& a) {
  deepseek3_family().maxtext.read(settings, a);
  if (!settings.flag("use_indexer"_key)) return;
  Indexer indexer = read_maxtext_indexer(settings);
  indexer.rope_interleave =
      settings.text("rope_type"_key) == "yarn" && settings.flag("indexer_rope_interleave"_key);
  use_indexer(indexer, read_index_share_pattern(settings, a.depth()), a);
}

void write_maxtext_deepseek3_2(const Architecture& a, SettingsWriter& out) {
  deepseek3_family().maxtext.write(a, out);
  out.set("use_indexer"_key, a.indexer() != nullptr);
  if (a.indexer() == nullptr) return;
  write_maxtext_indexer(*a.indexer(), out);
  out.set("indexer_rope_interleave"_key, a.indexer()->rope_interleave);
  std::string pattern;
  for (const LayerSpec& layer : a.layers) pattern += layer.indexer->shared_layer ? 'S' : 'F';
  out.set("use_index_share"_key, contains(pattern, "S"));
  if (contains(pattern, "S")) out.set("index_share_pattern"_key, pattern);
}

// Whatever rope_interleave says, its attention rotates pairs and its indexer halves.
void read_hf_deepseek3_2(const HfConfig& config, Architecture& a) {
  deepseek3_family().hf.read(config, a);
  for (LayerSpec& layer : a.layers) layer.latent()->rope_interleave = true;
  read_hf_mlp_layer_types(config, a);
  use_indexer(read_hf_indexer(config), std::vector(a.depth(), true), a);
}

void write_hf_deepseek3_2(const Architecture& a, Json& config) {
  deepseek3_family().hf.write(a, config);
  write_hf_layer_types(a, config);
  if (a.indexer() != nullptr) write_hf_indexer(*a.indexer(), config);
}

}  // namespace

// V3, with an indexer that picks the keys that each query attends to.
Family deepseek3_2_family() {
  Family family = deepseek3_family();
  family.hf.multimodal_model_type.clear();
  family.title = "DeepSeek-V3.2";
  MaxTextTraits& maxtext = family.maxtext;
  maxtext.claims = [](const ModelSettings& settings) { return settings.flag("use_indexer"_key); };
  maxtext.read = read_maxtext_deepseek3_2;
  maxtext.write = write_maxtext_deepseek3_2;
  maxtext.default_version = MaxTextVersion::k0_2_7;
  for (const ModelKey key : indexer_size_keys()) maxtext.size_keys.push_back(key);
  maxtext.behaviour_keys.insert(maxtext.behaviour_keys.end(),
                                {"indexer_topk"_key, "indexer_rope_interleave"_key});

  HfTraits& hf = family.hf;
  hf.model_type = "deepseek_v32";
  hf.other_model_type.clear();
  hf.causal_lm_class = "DeepseekV32ForCausalLM";
  hf.defaults.insert({{"index_topk", 2048}, {"index_head_dim", 128}, {"index_n_heads", 64}});
  hf.defaults["max_position_embeddings"] = 163840;
  hf.read = read_hf_deepseek3_2;
  hf.write = write_hf_deepseek3_2;
  family.vllm.why_no_layout = "MaxText has no converter that says where vLLM keeps its indexer";
  family.describe_layer = describe_deepseek3_2_layer;
  return family;
}

}  // namespace tensorferry
