#pragma once

#include "compare/pair.h"

namespace tensorferry {

// How far a weight has moved from the reference's, in the subject's own units.
struct Change {
  int64_t count = 0;
  bool is_frozen = true;   // Every element is equal, as `compare` judges that.
  int64_t non_finite = 0;  // The elements that are NaN or infinite on either side.
  bool is_integer = false;
  double squared_change = 0;
  double squared_reference = 0;

  void merge(const Change& other);
  bool is_from_zero() const { return !is_frozen && !is_integer && squared_reference == 0; }
  // |subject - reference| / |reference|. From all zeros it is 1, since all of the weight is new.
  // It is NaN where there is no such number: for non-finite values, and for integers that changed.
  double relative() const;
};

// Reads both checkpoints once.
std::vector<Change> measure_changes(const std::vector<Pair>& pairs, Tiling tiling,
                                    const Resources& resources);

}  // namespace tensorferry
