#pragma once

#include <map>

#include "plan/transfer.h"

namespace tensorferry {

// A short cut for what is most of a MoE: a tile whose rows are runs of source rows and of zeros.
// It writes them in one pass, past the cache, as memcpy does with a large block. False, with
// nothing written, for any other tile.
bool splice_rows(const Plan& plan, const Tile& tile, const std::map<size_t, View>& sources,
                 std::byte* place);

}  // namespace tensorferry
