#include <algorithm>
#include <cmath>
#include <set>

#include "lora/merge.h"
#include "model/family.h"
#include "model/folds.h"
#include "model/precision.h"
#include "validate/forward/forward_parts.h"

namespace tensorferry {
namespace {

// Float32 sums in another order differ by some tens of roundings.
constexpr double kFloat32Noise = 2e-5;
// A block's error in roundings of its weights. Sharp attention magnifies them most, and so does the
// narrow gate on a per-layer input.
constexpr double kAttentionRoundings = 16;
constexpr double kOtherRoundings = 4;

}  // namespace

Limits::Limits(const Subject& subject, const Subject& reference) {
  std::set<DType> dtypes;
  for (const Subject* side : {&subject, &reference}) {
    for (const auto& [name, tensor] : side->tree().tensors) {
      if (tensor.dtype != DType::kFloat32 || !keeps_precision(name)) dtypes.insert(tensor.dtype);
      // Tools round a LoRA merge in their own ways.
      if (merged_scale(tensor)) dtypes.insert(DType::kFloat32);
    }
  }
  for (const DType dtype : dtypes) narrowest_ = std::max(narrowest_, roundoff_of(dtype));
  // With one dtype, only a folded constant rounds anything.
  const Architecture& a = subject.architecture();
  if (dtypes.size() > 1) {
    rounded_blocks_ = {Block::kEmbedding,
                       Block::kPerLayerEmbedding,
                       Block::kNorm,
                       Block::kAttention,
                       Block::kMlp,
                       Block::kPerLayerInput,
                       Block::kLayerScalar,
                       Block::kHead,
                       Block::kHyperInput,
                       Block::kHyperOutput,
                       Block::kAttentionResidual,
                       Block::kNgramEmbedding};
  }
  if (a.family->scales_embedding())
    rounded_blocks_.insert({Block::kEmbedding, Block::kPerLayerEmbedding, Block::kHead});
  // Attention has norms too.
  if (!a.family->norm_fold.to_hf.is_none())
    rounded_blocks_.insert({Block::kNorm, Block::kAttention});
  // An export multiplies a norm's scale into their kernels.
  if (a.hyper_connections && subject.tree().side != reference.tree().side)
    rounded_blocks_.insert({Block::kHyperInput, Block::kHyperOutput});
  if (folds_query_scale(subject.known.model)) rounded_blocks_.insert(Block::kAttention);
  if (folds_logit_scale(subject.known.model) != folds_logit_scale(reference.known.model))
    rounded_blocks_.insert(Block::kNorm);
  // MaxText holds that scale rounded, as it was trained, and transformers in float32 does not.
  rounds_embedding_scale_ = a.family->embedding_scale == EmbeddingScale::kRoundedToBfloat16 &&
                            subject.tree().side != reference.tree().side;
}

double Limits::roundoff(std::optional<Block> block) const {
  if (rounds_embedding_scale_ && (!block || block == Block::kEmbedding || block == Block::kHead))
    return roundoff_of(DType::kBFloat16);
  const bool is_rounded = block ? rounded_blocks_.contains(*block) : !rounded_blocks_.empty();
  return is_rounded ? narrowest_ : 0;
}

double Limits::block(Block block, double quantized_roundoff) const {
  const bool is_sharp = block == Block::kAttention || block == Block::kPerLayerInput ||
                        block == Block::kNgramEmbedding;
  const double roundings = is_sharp ? kAttentionRoundings : kOtherRoundings;
  return roundings *
         std::max({roundoff(block), quantized_roundoff, kFloat32Noise / kOtherRoundings});
}

double Limits::logits() const { return 64 * std::max(roundoff(std::nullopt), kFloat32Noise); }

double Limits::mean_kl() const { return logits() * logits(); }

}  // namespace tensorferry
