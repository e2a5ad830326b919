#pragma once

#include "weight_tree/weight_tree.h"

namespace tensorferry {

// The layers of multi-token prediction (MTP) that a tree holds.

int64_t count_mtp_layers(const WeightTree& tree);
// Whether they have final norms of their own.
bool has_mtp_final_norms(const WeightTree& tree);
// Returns how many tensors it took from the tree.
size_t remove_mtp_layers(WeightTree& tree);

}  // namespace tensorferry
