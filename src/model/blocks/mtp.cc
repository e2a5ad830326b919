#include "model/blocks/mtp.h"

#include "base/error.h"
#include "model/blocks/embedding.h"
#include "model/family.h"

namespace tensorferry {
namespace {

// DeepSeek's files repeat in each MTP layer what MaxText shares with the decoder.
void add_copies(const Module& layer) {
  const Model& model = layer.model();
  const Dim vocab = Dim{"vocab", model.architecture.vocab}.within(model.form.vocab_rows);
  const Dim embed = layer.embed("embed_vocab");
  const Names embedding{Role::kMtpEmbedding, kMaxTextEmbedding, "embed_tokens.weight"};
  const Names head{Role::kMtpHead, kMaxTextHead, "shared_head.head.weight"};
  const Names norm{Role::kMtpFinalNorm, kMaxTextFinalNorm, "shared_head.norm.weight"};
  layer.table(embedding, vocab, embed).is_copy = true;
  if (!model.architecture.tied) layer.kernel(head, {embed}, {vocab}).is_copy = true;
  if (!model.variant.mtp_final_norms) layer.vector(norm, {layer.embed("norm")}).is_copy = true;
}

}  // namespace

void add_mtp_layers(WeightList& list) {
  const Module module(list);
  const Architecture& a = module.architecture();
  if (a.mtp_layers > a.depth())
    fail("mtp_num_layers={} is more than the model has layers. Correct it.", a.mtp_layers);
  if (!a.family->maxtext.outer.has_mtp_block) return;
  const bool in_hf = a.family->hf.has_mtp_layers;
  const int64_t last_block = a.depth() - a.family->maxtext.scan.layers_per_block;
  for (int64_t k = 1; k <= a.mtp_layers; ++k) {
    const std::string prefix = fmt::format("{1}mtp_layer_{0}.mtp_{0}_", k, kMtpBlock);
    const int64_t number = in_hf ? a.depth() + k - 1 : -1;
    list.enter({number, prefix + "transformer_layer.", in_hf});
    for (int64_t layer = last_block; layer < a.depth(); ++layer) {
      LayerSpec spec = a.layer(layer);
      if (spec.indexer) spec.indexer->shared_layer.reset();  // It selects for itself.
      a.family->describe_layer(module, spec, layer);
    }
    list.enter({number, prefix, in_hf});
    module.norm({Role::kMtpEmbeddingNorm, "embedding_norm", "enorm"});
    module.norm({Role::kMtpHiddenStateNorm, "hidden_state_norm", "hnorm"});
    module.dense({Role::kMtpProjection, "projection", "eh_proj"}, {{"embed", 2 * a.embed}},
                 {{"", a.embed}});
    if (list.model().variant.mtp_final_norms)
      module.norm({Role::kMtpFinalNorm, "final_norm", "shared_head.norm"});
    list.enter({number});
    if (in_hf) add_copies(module);
  }
}

}  // namespace tensorferry
