#pragma once

#include <map>

#include "compare/pair.h"
#include "kernels/quantize.h"

namespace tensorferry {

// Of the elements of one block, on both sides.
struct BlockSums {
  Box elements;  // In the quantised tensor.
  int64_t count = 0;
  double products = 0;
  double squares = 0;
  double original_squares = 0;
};

// How a quantised subject stands to its reference.
struct Rounding {
  RoundingCounts counts;
  int64_t blocks = 0;
  std::vector<bool> is_wrong;  // For each block. Empty if none is.
  std::map<int64_t, BlockSums> first_wrong;
  // If a scale is so large that its rounding could hide anything: how many times too large.
  float coarseness = 0;
};

// Every subject must be quantised.
std::vector<Rounding> measure_roundings(std::vector<Pair> pairs, Tiling tiling,
                                        const Resources& resources);

}  // namespace tensorferry
