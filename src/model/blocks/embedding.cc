#include "model/blocks/embedding.h"

#include <cmath>

#include "model/family.h"
#include "model/folds.h"

namespace tensorferry {
namespace {

Fold embedding_fold(const Architecture& a) {
  if (!a.family->scales_embedding()) return {};
  const auto root = static_cast<float>(std::sqrt(a.embed));
  const bool is_rounded = a.family->embedding_scale == EmbeddingScale::kRoundedToBfloat16;
  return Fold::times(is_rounded ? rounded_to(DType::kBFloat16, root) : root);
}

}  // namespace

void add_embedding_and_head(const Module& root) {
  const Architecture& a = root.architecture();
  const Dim vocab = Dim{"vocab", a.vocab, "vocab_size"}.within(root.model().form.vocab_rows);
  const Dim embed = root.embed("embed_vocab");
  // transformers does not scale tied logits, so the final norm takes that factor.
  const Fold norm = folds_logit_scale(root.model())
                        ? Fold::over_root_of(static_cast<double>(a.embed)).inverse()
                        : a.family->norm_fold;
  const OuterNames& names = a.family->maxtext.outer;
  root.table({Role::kEmbedding, names.embedding, kHfEmbedding}, vocab, embed, embedding_fold(a));
  if (names.final_norm != nullptr) {
    root.vector({Role::kFinalNorm, names.final_norm, kHfFinalNorm},
                {root.embed(a.family->maxtext.norm_axis)}, norm);
  }
  if (!a.tied && names.head != nullptr)
    root.kernel({Role::kHead, names.head, kHfHead}, {embed}, {vocab});
}

}  // namespace tensorferry
