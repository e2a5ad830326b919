#include <algorithm>
#include <cmath>
#include <set>

#include "lora/merge.h"
#include "model/family.h"
#include "model/precision.h"
#include "validate/forward/forward_parts.h"

namespace tensorferry {
namespace {

// Float32 sums in another order differ by some tens of roundings.
constexpr double kFloat32Noise = 2e-5;
// A block's error in roundings of its weights. Sharp attention magnifies them most.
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
    rounded_blocks_ = {"embedding", "norm", "attention", "mlp", "head"};
  } else if (a.family->scales_embedding()) {
    rounded_blocks_ = {"embedding", "norm", "attention", "head"};
  } else {
    if (folds_query_scale(subject.known.model)) rounded_blocks_.emplace_back("attention");
    if (subject.known.model.form.scales_logits != reference.known.model.form.scales_logits)
      rounded_blocks_.emplace_back("norm");
  }
  // MaxText's Gemma 3 holds the scale rounded to bfloat16, as trained; float32 transformers does
  // not.
  rounds_embedding_scale_ =
      a.family->names().decoder_block == "gemma3" && subject.tree().side != reference.tree().side;
}

double Limits::roundoff(const std::string& block) const {
  const bool whole_model = block.empty();
  if (rounds_embedding_scale_ && (whole_model || block == "embedding" || block == "head"))
    return roundoff_of(DType::kBFloat16);
  const bool rounded = whole_model ? !rounded_blocks_.empty() : is_one_of(block, rounded_blocks_);
  return rounded ? narrowest_ : 0;
}

double Limits::block(const std::string& name) const {
  const double roundings = name == "attention" ? kAttentionRoundings : kOtherRoundings;
  return roundings * std::max(roundoff(name), kFloat32Noise / kOtherRoundings);
}

double Limits::logits() const { return 64 * std::max(roundoff(""), kFloat32Noise); }

double Limits::mean_kl() const { return logits() * logits(); }

}  // namespace tensorferry
