#pragma once

#include "model/architecture.h"

namespace tensorferry {

// A short input never closes a long window, and an indexer then selects everything. These make such
// parts act within it, and name those that still do not.

// Divides the windows, the indexers' top-k and the temperature's step alike on both sides, so that
// a difference between the two stays one. Says what it lowered, for people.
Strings bring_within_reach(int64_t tokens, Architecture& subject, Architecture& reference);

// For people.
Strings parts_not_reached(const Architecture& architecture, int64_t tokens);

}  // namespace tensorferry
