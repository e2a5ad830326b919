#pragma once

#include "compare/pair.h"

namespace tensorferry {

struct Explanation {
  std::string code;
  std::string text;  // Follows the weight's name.
  std::string fix;
  bool is_harmless = false;
};

// That the subject's elements are the reference's, in the same places, after these roundings.
struct ValueHypothesis {
  // For changes that are far larger than that.
  static constexpr int kLoose = 4;

  struct Step {
    DType dtype = DType::kFloat32;
    Arithmetic arithmetic;
    bool truncates = false;
  };

  Explanation explanation;
  std::vector<Step> steps;
  // Allows for this many roundings, in an order that cannot be known.
  int roundings = 0;
  bool from_subject = false;  // The steps lead from the subject to the reference.

  bool holds(const Pair& pair, const PairedRun& run) const;
};

// Wrong scales and offsets, then lost precision.
std::vector<ValueHypothesis> value_hypotheses(const Pair& pair, const Architecture& architecture);

}  // namespace tensorferry
