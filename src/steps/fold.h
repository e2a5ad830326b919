#pragma once

#include "kernels/cast.h"

namespace tensorferry {

// A constant that MaxText keeps inside a weight and Hugging Face applies at run time. Both
// directions round as MaxText's own converters do.
struct Fold {
  Arithmetic to_maxtext;
  Arithmetic to_hf;

  static Fold times(float factor);
  static Fold over_root_of(double square);
  static Fold plus(float offset);
  Fold inverse() const { return {to_hf, to_maxtext}; }
};

}  // namespace tensorferry
