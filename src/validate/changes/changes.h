#pragma once

#include "base/resources.h"
#include "compare/change.h"
#include "validate/subject.h"

// What training changed: `diff --changes`.
namespace tensorferry {

// A weight of one layer, or of one expert in it, and how far it moved.
struct WeightChange {
  std::string tensor;  // As the subject spells it.
  std::string kind;    // What the same weight of other layers and experts shares with it.
  std::string row;     // In the map.
  int64_t layer = -1;
  int64_t expert = -1;
  Change change;

  // "layer 3, expert 5: expert gate".
  std::string label() const;
};

// A table of every weight's change, largest first. It has only warnings, and throws if the two
// checkpoints do not have the same weights.
CheckResult check_changes(const Subject& subject, const Subject& reference,
                          const Resources& resources);

// Warns of weights that moved far more or less than their kind, or that have no relative change.
void warn_of_unusual_changes(const std::vector<WeightChange>& weights, CheckResult& result);

// A line for each set of layers in which some kinds stayed frozen.
Strings describe_frozen(const std::vector<WeightChange>& weights);

}  // namespace tensorferry
