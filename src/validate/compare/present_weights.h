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

  // Beside a checkpoint of the other side, norms that only MaxText has are folded into kernels.
  PresentWeights(const Subject& subject, const Subject& other);

  const Tensor* tensor_of(const Weight& weight) const {
    const std::string& name = weight.location(tree.side).name;
    return folded.contains(name) ? folded.at(name).get() : tree.find(name);
  }
  Pair::End end_of(const Weight& weight) const {
    const WeightLocation& location = weight.location(tree.side);
    return {tensor_of(weight), location.placement,
            folded.contains(location.name) ? folded.at(location.name) : nullptr};
  }
  const Weight* find(const Key& key) const {
    return weights.contains(key) ? &weights.at(key) : nullptr;
  }

  const WeightTree& tree;
  const Architecture& architecture;
  std::map<std::string, std::shared_ptr<const Tensor>> folded;
  std::map<Key, Weight> weights;
  std::vector<Key> order;
  std::set<const Tensor*> used;  // Paired, or already reported.
};

// Adds a finding for whatever either side has that is in no pair.
void report_unpaired(const PresentWeights& ours, PresentWeights& theirs,
                     const std::vector<Pair>& pairs, CheckResult& result);

}  // namespace tensorferry
