#include "model/blocks/compressed_attention.h"

namespace tensorferry {
namespace {

// Where groups overlap, half of each projection is for the next group's entry.
void add_compressor(const Module& module, const CompressedAttention& own, const Dim& head,
                    const char* of) {
  const Dim outputs{"kv", (own.overlaps ? 2 : 1) * head.size};
  module.dense({{Role::kCompressorKv, of}, "kv_proj", "kv_proj"}, {module.embed()}, {outputs});
  module.dense({{Role::kCompressorGate, of}, "gate_proj", "gate_proj"}, {module.embed()},
               {outputs});
  module.table({{Role::kCompressorPositions, of}, "position_bias", "position_bias"},
               {"", own.compress_ratio}, {"", outputs.size});
  module.norm({{Role::kCompressorNorm, of}, "kv_norm", "kv_norm"}, head);
}

// MaxText builds it with the overlapping compressor, even where use_indexer is off.
void add_compressor_indexer(const Module& module, const LayerSpec& spec, const Dim& rank) {
  const Dim heads = spec.indexer ? Dim{"", spec.indexer->heads, "indexer_n_heads"}
                                 : module.size("indexer_n_heads"_key);
  const Dim head = spec.indexer ? Dim{"", spec.indexer->head_dim, "indexer_head_dim"}
                                : module.size("indexer_head_dim"_key);
  add_compressor(module, *spec.compressed(), head, Role::kOfIndexer);
  module.dense({Role::kIndexerQuery, "q_proj", "q_b_proj"}, {rank}, {{"", heads.size * head.size}});
  module.dense({Role::kIndexerWeights, "weights_proj", "scorer.weights_proj"}, {module.embed()},
               {heads});
}

}  // namespace

void add_compressed_attention(const Module& attention, const LayerSpec& spec) {
  const CompressedAttention& own = *spec.compressed();
  const Dim embed = attention.embed();
  const Dim rank{"q_lora", own.q_lora_rank, "q_lora_rank"};
  const Dim head{"kv", own.head_dim, "head_dim"};
  attention.dense({Role::kQueryDown, "wq_a", "q_a_proj"}, {embed},
                  {{"q_lora_up_proj", rank.size, rank.setting}});
  attention.norm({Role::kQueryDownNorm, "q_norm", "q_a_norm"}, rank);
  attention.dense({Role::kQueryUp, "wq_b", "q_b_proj"}, {rank},
                  {{"q_heads", own.heads, "base_num_query_heads"}, head});
  attention.dense({Role::kKey, "wkv", "kv_proj"}, {embed}, {{"kv_heads", 1}, head});
  attention.norm({Role::kKeyNorm, "kv_norm", "kv_norm"}, head);
  attention.vector({Role::kSinks, "sinks", "sinks"}, {{"", own.heads}});
  attention.array({Role::kOutDown, "o_a_proj.kernel", "o_a_proj.weight"},
                  {{"o_groups", own.o_groups, "o_groups"},
                   {"q_heads", own.heads * own.head_dim / own.o_groups},
                   {"o_lora_up_proj", own.o_lora_rank, "o_lora_rank"}},
                  {{0, 2}, {1}});
  attention.dense({Role::kOut, "o_b_proj", "o_b_proj"},
                  {{"o_lora", own.o_groups * own.o_lora_rank}}, {embed});
  if (own.compress_ratio == 0) return;
  const Module compressor =
      attention.under(own.overlaps ? "csa_compressor" : "hca_compressor", "compressor");
  add_compressor(compressor, own, head, "");
  if (own.overlaps) add_compressor_indexer(compressor.under("indexer", "indexer"), spec, rank);
}

}  // namespace tensorferry
