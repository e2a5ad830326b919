#pragma once

#include "compare/value_hypotheses.h"

namespace tensorferry {

// That the subject's elements, flat, are the expected ones reshaped to `shape` and then transposed
// to the axis order `order`.
struct Arrangement {
  Shape shape;
  std::vector<size_t> order;
  Explanation explanation;  // Empty for the arrangement that changes nothing.

  // Where the subject's element at `position` would come from.
  int64_t source_of(int64_t position) const;
};

// The right order, then the wrong RoPE orders, transpositions and axis orders of the pair.
std::vector<Arrangement> arrangements_of(const Pair& pair);

}  // namespace tensorferry
