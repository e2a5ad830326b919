#include "base/error.h"
#include "model/blocks/hyper_connections.h"
#include "model/blocks/ngram_tables.h"
#include "model/families/all.h"
#include "model/number_list.h"

namespace tensorferry {
namespace {

const Family& deepseek_beneath(const ModelSettings& settings) {
  static const Family v3 = deepseek3_family();
  static const Family v3_2 = deepseek3_2_family();
  return settings.flag("use_indexer"_key) ? v3_2 : v3;
}

// An embedding of hashed n-grams, which each stream takes through a gate.
void add_engram(const Module& engram, int64_t earlier) {
  const ModelSettings settings = engram.settings();
  Shape bases = number_list(settings, "engram_vocab_bases"_key);
  const int64_t lengths = settings.positive("engram_max_ngram_size"_key) - 1;
  if (std::ssize(bases) < lengths)
    fail("engram_vocab_bases needs {} sizes, one for each length of n-gram. Give them all.",
         lengths);
  bases.resize(lengths);
  const int64_t heads = settings.positive("engram_num_heads"_key);
  const Dim head = engram.size("engram_head_dim"_key, "embed_vocab");
  engram.table("multi_head_embedding.embedding.embedding",
               {"vocab", ngram_table_rows(bases, heads, earlier)}, head);
  const Dim streams = engram.size("mhc_expansion_rate"_key, "mhc");
  const Dim inputs{"engram_dim", lengths * heads * head.size};
  engram.biased_dense("key_proj", {inputs}, {streams, engram.embed()});
  engram.biased_dense("value_proj", {inputs}, {engram.embed()});
  for (const char* norm : {"k_norm.scale", "q_norm.scale", "short_conv.norm.scale"})
    engram.table(norm, {"", streams.size}, engram.embed("norm"));
  engram.vector(
      "short_conv.conv.kernel",
      {engram.size("engram_kernel_size"_key), {"", 1}, engram.embed("").times(streams.size)});
}

void describe_custom_deepseek_layer(const Module& layer, const LayerSpec& spec, int64_t number) {
  const ModelSettings settings = layer.settings();
  deepseek_beneath(settings).describe_layer(layer, spec, number);
  if (settings.integer("mhc_expansion_rate"_key) > 1) {
    add_hyper_connections(layer.under("mhc_attention"));
    add_hyper_connections(layer.under("mhc_mlp"));
  }
  const int64_t earlier = place_in_list(number_list(settings, "engram_layers"_key), number);
  if (earlier < 0) return;
  layer.norm("engram_layer_norm");
  add_engram(layer.under("engram"), earlier);
}

// Scanned, a layer with an engram stands alone, and cuts its stack in two.
LayerSlot custom_deepseek_slot(const Model& model, int64_t layer) {
  const Architecture& a = model.architecture;
  LayerSlot slot = a.family->maxtext.scan.slot(a, model.variant, layer);
  const Shape engrams = number_list(model.settings, "engram_layers"_key);
  if (engrams.empty()) return slot;
  if (place_in_list(engrams, layer) >= 0)
    return {slot.unscanned, fmt::format("{}_engram_{}", slot.scanned, layer)};
  int64_t first = layer - slot.index;
  int64_t end = first + slot.stacked;
  for (const int64_t cut : engrams) {
    if (cut < layer) first = std::max(first, cut + 1);
    if (cut > layer) end = std::min(end, cut);
  }
  const std::string stack = fmt::format("{}_{}_{}", slot.scanned, first, end - 1);
  return {slot.unscanned, stack, layer - first, end - first, stack};
}

}  // namespace

// DeepSeek-V3 or V3.2 with hyper-connections or engrams. This file's name sorts before theirs, so
// that it is asked first whether it claims the settings.
Family custom_deepseek_family() {
  Family family{.title = "DeepSeek custom",
                .maxtext = deepseek3_2_family().maxtext,
                .describe_layer = describe_custom_deepseek_layer};
  MaxTextTraits& maxtext = family.maxtext;
  maxtext.claims = [](const ModelSettings& settings) {
    return settings.integer("mhc_expansion_rate"_key) > 1 ||
           !settings.list("engram_layers"_key).empty();
  };
  maxtext.read = [](const ModelSettings& settings, Architecture& a) {
    deepseek_beneath(settings).maxtext.read(settings, a);
  };
  maxtext.scan.own_slot = custom_deepseek_slot;
  maxtext.size_keys.insert(maxtext.size_keys.end(),
                           {"engram_head_dim"_key, "engram_kernel_size"_key});
  return family;
}

}  // namespace tensorferry
