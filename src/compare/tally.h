#pragma once

#include "compare/pair.h"

namespace tensorferry {

// How a pair's elements differ.
struct Tally {
  int64_t differing = 0;
  int64_t equal_once_rounded =
      0;  // The subject is wider, and equal only at the reference's precision.
  // Of the differing ones:
  int64_t zero_in_subject = 0;
  int64_t zero_in_reference = 0;
  int64_t non_finite = 0;
  double squared_error = 0;
  double largest_error = 0;

  void merge(const Tally& other);
};

// An element is equal if the other side's, taken through the fold and rounded, gives it. Either
// side may be the original.
Tally tally_run(const Pair& pair, const PairedRun& run);
std::vector<Tally> tally_pairs(const std::vector<Pair>& pairs, Tiling tiling,
                               const Resources& resources);

}  // namespace tensorferry
