#pragma once

#include <optional>

#include "config/hf_config.h"
#include "weight_tree/weight_tree.h"

// Hugging Face models that do not end in a language-model head.
namespace tensorferry {

// Whether the names are those of the decoder alone, as AutoModel saves it.
bool is_saved_without_head(const WeightTree& tree);

struct OtherHead {
  std::string text;  // Such as "a classifier (score.weight)".
  std::string fix;
  Strings tensors;  // The missing and the extra ones that this explains.
};

// What the model is instead, if that is why its tensors do not fit.
std::optional<OtherHead> other_head(const WeightTree& tree, const HfConfig& config,
                                    const Mismatches& found);

}  // namespace tensorferry
