#pragma once

#include "weight_tree/weight_tree.h"

namespace tensorferry {

// Hugging Face files hold the constants of the n-grams' hashes, which follow from config.json and
// which MaxText computes.

// By name. Empty for a model without n-grams.
std::vector<Tensor> ngram_buffers(const Architecture& architecture);
// Takes them out of a Hugging Face tree. Refuses one that config.json does not give.
void take_ngram_buffers(const Architecture& architecture, WeightTree& tree);

}  // namespace tensorferry
