#pragma once

#include <map>

#include "compare/arrangements.h"

namespace tensorferry {

// A subject's weight that is some reference weight, perhaps its own, in some arrangement.
struct Misplacement {
  size_t source = 0;
  Explanation arrangement;
};

// For each suspect, the pairs whose reference it may hold.
using Suspects = std::map<size_t, std::vector<size_t>>;

// Copies the weights concerned to scratch, probes each source in each arrangement at a few places,
// and then checks what passed on every element.
std::map<size_t, Misplacement> find_misplacements(const std::vector<Pair>& pairs,
                                                  const Suspects& suspects,
                                                  const Resources& resources);

}  // namespace tensorferry
