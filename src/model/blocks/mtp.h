#pragma once

#include "weight_tree/weight_tree.h"

// The extra layers of multi-token prediction.
namespace tensorferry {

// Each is two norms, a projection and one more layer like the last.
void add_mtp_layers(WeightList& weights);

int64_t count_mtp_layers(const WeightTree& tree);
// Whether they have final norms of their own.
bool has_mtp_final_norms(const WeightTree& tree);
// Returns how many tensors it took from the tree.
size_t remove_mtp_layers(WeightTree& tree);

}  // namespace tensorferry
