#include "base/error.h"
#include "model/blocks/ngram_tables.h"
#include "model/blocks/routed_and_shared.h"
#include "model/families/all.h"
#include "model/number_list.h"

namespace tensorferry {
namespace {

constexpr int64_t kEngramRowPadding = 1024;

// What sets a layer apart. MaxText stacks groups of layers that agree in all of it.
struct Deepseek41Layer {
  int64_t compress_ratio = 0;
  bool is_kv_source = false;
  bool is_index_source = false;
  bool is_candidate_source = false;
  bool uses_candidates = false;
  int64_t engram = -1;  // Its place among the layers that have one.

  bool operator==(const Deepseek41Layer&) const = default;
};

std::vector<Deepseek41Layer> deepseek41_layers(const Model& model) {
  const ModelSettings settings(model.settings);
  const Shape ratios = number_list(settings, "compress_ratios"_key);
  const Shape kv_sources = number_list(settings, "ds41_kv_source_layers"_key);
  const Shape index_sources = number_list(settings, "ds41_index_source_layers"_key);
  const Shape engrams = number_list(settings, "ds41_engram_layers"_key);
  const int64_t candidates = settings.integer("ds41_candidate_source_layer"_key);
  const int64_t depth = model.architecture.depth();
  if (std::ssize(ratios) < depth)
    fail("compress_ratios has no number for layer {}. Give one for each layer.", ratios.size());
  std::vector<Deepseek41Layer> layers;
  layers.reserve(depth);
  for (int64_t layer = 0; layer < depth; ++layer) {
    const bool compresses = ratios[layer] > 0;
    layers.push_back({ratios[layer], compresses && place_in_list(kv_sources, layer) >= 0,
                      compresses && place_in_list(index_sources, layer) >= 0,
                      compresses && layer == candidates, candidates >= 0 && layer > candidates,
                      place_in_list(engrams, layer)});
  }
  return layers;
}

// A group is a source and the layers that read from it. A segment stacks a run of equal groups.
LayerSlot deepseek41_slot(const Model& model, int64_t layer) {
  std::vector<std::vector<Deepseek41Layer>> groups;
  for (const Deepseek41Layer& next : deepseek41_layers(model)) {
    if (groups.empty() || next.compress_ratio == 0 || next.is_kv_source || next.is_index_source ||
        next.compress_ratio != groups.back().back().compress_ratio)
      groups.emplace_back();
    groups.back().push_back(next);
  }
  int64_t place = layer;
  for (size_t first = 0, segment = 0;; ++segment) {
    size_t end = first + 1;
    while (end < groups.size() && groups[end] == groups[first]) ++end;
    const int64_t length = std::ssize(groups[first]);
    const auto repeats = static_cast<int64_t>(end - first);
    if (place < length * repeats) {
      return {fmt::format("layers_{}", layer),
              fmt::format("segments_{}.layers_{}", segment, place % length), place / length,
              repeats};
    }
    place -= length * repeats;
    first = end;
  }
}

void add_deepseek41_attention(const Module& attention, const Heads& sizes,
                              const Deepseek41Layer& kind) {
  const Dim embed = attention.embed("embed_attn");
  const Dim rank = attention.size("q_lora_rank"_key, "q_lora");
  const Dim heads{"q_heads", sizes.query_heads, "base_num_query_heads"};
  const Dim key{"kv_head_dim", sizes.head_dim, "head_dim"};
  const Dim groups = attention.size("o_groups"_key, "o_groups");
  const Dim out_rank = attention.size("o_lora_rank"_key, "o_lora_up_proj");
  attention.dense("wq_a", {embed}, {rank});
  attention.norm("q_norm", rank);
  attention.dense("wq_b", {rank}, {heads, {"kv", key.size, key.setting}});
  attention.dense("wkv", {embed}, {key});
  attention.norm("kv_norm", key);
  attention.vector("sinks", {{"", heads.size}});
  attention.dense("o_a_proj", {groups, {"q_heads", heads.size * key.size / groups.size}},
                  {out_rank});
  attention.dense("o_b_proj", {out_rank.times(groups.size)}, {embed});
  if (kind.is_kv_source) {
    attention.dense("compressor.wkv", {embed}, {key});
    if (kind.compress_ratio > 1) attention.dense("compressor.wgate", {embed}, {key});
    attention.norm("compressor.norm", key);
  }
  if (!kind.is_index_source) return;
  const Module indexer = attention.under("indexer");
  const Dim index_head = indexer.size("indexer_head_dim"_key, "kv");
  indexer.dense("wq_b", {rank}, {indexer.size("indexer_n_heads"_key, "q_heads"), index_head});
  indexer.dense("weights_proj", {embed}, {indexer.size("indexer_n_heads"_key, "indexer_weights")});
  if (!kind.is_kv_source) return;
  indexer.dense("wk", {key}, {index_head});
  indexer.norm("k_norm", index_head);
}

void add_deepseek41_engram(const Module& engram, const Dim& streams, int64_t earlier) {
  const ModelSettings settings = engram.settings();
  const Shape bases = same_ngram_bases(settings.positive("ds41_engram_vocab_size"_key),
                                       settings.positive("ds41_engram_max_ngram_size"_key));
  const int64_t heads = settings.positive("ds41_engram_n_heads"_key);
  const int64_t rows = ngram_table_rows(bases, heads, earlier);
  const Dim head = engram.size("ds41_engram_head_dim"_key);
  engram.table("embed", {"embed", ceil_div(rows, kEngramRowPadding) * kEngramRowPadding}, head);
  // A key for each stream, and one value.
  engram.dense("wkv", {{"engram_dim", std::ssize(bases) * heads * head.size}},
               {engram.embed().times(streams.size + 1)});
  engram.table("q_weight", streams, engram.embed());
  engram.table("k_weight", streams, engram.embed());
}

void describe_deepseek41_layer(const Module& layer, const LayerSpec& spec, int64_t number) {
  const Deepseek41Layer kind = deepseek41_layers(layer.model())[number];
  const Dim streams = layer.size("mhc_expansion_rate"_key);
  const Dim mixes{"", (2 + streams.size) * streams.size};
  for (const std::string stem : {"hc_attn", "hc_ffn"}) {
    layer.table(stem + "_fn",
                layer.size("mhc_expansion_rate"_key, "embed").times(layer.architecture().embed),
                mixes);
    layer.vector(stem + "_base", {mixes});
    layer.vector(stem + "_scale", {{"", 3}});
  }
  if (kind.engram >= 0) add_deepseek41_engram(layer.under("engram"), streams, kind.engram);
  layer.norm("pre_self_attention_layer_norm");
  add_deepseek41_attention(layer.under("self_attention"), spec.heads(), kind);
  layer.norm("post_self_attention_layer_norm");
  add_routed_and_shared(layer.under("mlp", "mlp"), *spec.experts);
}

}  // namespace

// V4 in which a few layers compress keys and choose among them for those that follow.
Family deepseek4_1_family() {
  return {.title = "DeepSeek-V4.1",
          .maxtext = {.decoder_block = "deepseek41",
                      .read = [](const ModelSettings& settings,
                                 Architecture& a) { read_routed_and_shared(settings, 0, a); },
                      .scan = {.own_slot = deepseek41_slot},
                      .is_new_in_0_2_7 = true,
                      .size_keys = {"o_groups"_key, "o_lora_rank"_key, "ds41_engram_head_dim"_key}},
          .describe_layer = describe_deepseek41_layer};
}

}  // namespace tensorferry
