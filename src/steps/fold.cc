#include "steps/fold.h"

#include <cmath>

namespace tensorferry {

using Op = Arithmetic::Op;

Fold Fold::times(float factor) { return {{Op::kMultiply, factor}, {Op::kDivide, factor}}; }

Fold Fold::over_root_of(double square) {
  const double root = std::sqrt(square);
  return {{Op::kMultiply, static_cast<float>(1 / root)}, {Op::kMultiply, static_cast<float>(root)}};
}

Fold Fold::plus(float offset) { return {{Op::kAdd, offset}, {Op::kAdd, -offset}}; }

}  // namespace tensorferry
