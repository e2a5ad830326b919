#pragma once

#include "compare/pair.h"

namespace tensorferry {

struct Explanation {
  std::string code;
  std::string text;  // Follows the weight's name.
  std::string fix;
};

// That the subject's elements are the reference's, in the same places, after these roundings.
struct ValueHypothesis {
  struct Step {
    DType dtype = DType::kFloat32;
    Arithmetic arithmetic;
    bool truncates = false;
  };

  Explanation explanation;
  std::vector<Step> steps;
  // Allows for roundings in an order that cannot be known. Only for changes far larger than that.
  bool loose = false;
  bool from_subject = false;  // The steps lead from the subject to the reference.

  bool holds(const Pair& pair, const PairedRun& run) const;
};

// Wrong scales and offsets, then lost precision.
std::vector<ValueHypothesis> value_hypotheses(const Pair& pair, const Architecture& architecture);

}  // namespace tensorferry
