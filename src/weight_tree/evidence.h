#pragma once

#include <map>

#include "weight_tree/weight_tree.h"

// The questions that observe.h puts to a tree.
namespace tensorferry {

// How many tensors speak for each value.
using Votes = std::map<int64_t, int>;
// `incumbent` wins a tie. There must be a vote.
int64_t winner(const Votes& votes, int64_t incumbent);

bool has_name_with(const WeightTree& tree, const char* part);
// What most tensors with this ending have on their last axis; 0 if there are none.
int64_t last_extent(const WeightTree& tree, const char* ending);

}  // namespace tensorferry
