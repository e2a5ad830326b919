#pragma once

#include <map>
#include <set>
#include <tuple>

#include "compare/pair.h"
#include "validate/subject.h"

namespace tensorferry {

// One checkpoint's weights that are really there.
struct PresentWeights {
  using Key = std::tuple<int64_t, int64_t, Role>;  // Layer, expert and role.

  explicit PresentWeights(const Subject& subject);

  const Tensor* tensor_of(const Weight& weight) const {
    return tree.find(weight.location(tree.side).name);
  }
  Pair::End end_of(const Weight& weight) const {
    return {tensor_of(weight), weight.location(tree.side).placement};
  }
  const Weight* find(const Key& key) const {
    return weights.contains(key) ? &weights.at(key) : nullptr;
  }

  const WeightTree& tree;
  const Architecture& architecture;
  std::map<Key, Weight> weights;
  std::vector<Key> order;
  std::set<const Tensor*> used;  // Paired, or already reported.
};

// Adds a finding for whatever either side has that is in no pair.
void report_unpaired(const PresentWeights& ours, PresentWeights& theirs,
                     const std::vector<Pair>& pairs, CheckResult& result);

}  // namespace tensorferry
