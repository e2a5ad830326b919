#pragma once

#include <deque>

#include "compare/diagnosis.h"

// Comparing with weights that are computed as they are read: dequantised, or merged with LoRA.
namespace tensorferry {

// Where such a weight would be rounded twice on its way to the other side, points the pair at its
// unrounded values, which `keep` then holds.
std::vector<Pair> with_single_rounding(std::vector<Pair> pairs, std::deque<Tensor>& keep);

// Puts a better explanation in `found` wherever computing the weight in a known wrong way gives
// the other side.
void diagnose_computed(const std::vector<Pair>& pairs, const std::vector<Tally>& tallies,
                       Tiling tiling, const Resources& resources,
                       std::map<size_t, Diagnosis>& found);

}  // namespace tensorferry
