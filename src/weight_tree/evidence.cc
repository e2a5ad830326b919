#include "weight_tree/evidence.h"

#include <algorithm>

namespace tensorferry {

int64_t winner(const Votes& votes, int64_t incumbent) {
  const auto rank = [&](const auto& entry) {
    return std::pair(entry.second, entry.first == incumbent);
  };
  return std::max_element(votes.begin(), votes.end(),
                          [&](const auto& a, const auto& b) { return rank(a) < rank(b); })
      ->first;
}

bool has_name_with(const WeightTree& tree, const char* part) {
  return std::any_of(tree.tensors.begin(), tree.tensors.end(),
                     [&](const auto& entry) { return contains(entry.first, part); });
}

int64_t last_extent(const WeightTree& tree, const char* ending) {
  Votes votes;
  for (const auto& [name, tensor] : tree.tensors) {
    if (name.ends_with(ending) && !tensor.shape.empty()) ++votes[tensor.shape.back()];
  }
  return votes.empty() ? 0 : winner(votes, 0);
}

}  // namespace tensorferry
