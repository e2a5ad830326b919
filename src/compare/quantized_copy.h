#pragma once

#include "compare/diagnosis.h"
#include "formats/quantized/block_scales.h"

// A quantised copy cannot equal its original. It is right if every element is within the rounding
// of its scheme, at the scale that its block has.
namespace tensorferry {

// Whether the subject is quantised, and the reference does not have the same codes to compare.
bool is_quantized_copy(const Pair& pair);

// Whether only the reference is quantised, and its elements differ from the subject's as a copy's
// would. A subject that was dequantised from it would not.
bool has_quantized_copy(const Pair& pair, const Resources& resources);

// As `tally_pairs`, but an element of a quantised copy differs only if it is beyond its rounding.
std::vector<Tally> tally_with_rounding(const std::vector<Pair>& pairs, Tiling tiling,
                                       const Resources& resources);

// Names the blocks of a quantised copy whose scales or codes are wrong.
void diagnose_blocks(const std::vector<Pair>& pairs, const std::vector<Tally>& tallies,
                     Tiling tiling, const Resources& resources, std::map<size_t, Diagnosis>& found);

}  // namespace tensorferry
