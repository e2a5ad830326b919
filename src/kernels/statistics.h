#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace tensorferry {

// Of some floats, in any order. The sums and `largest` leave out NaN and infinity.
struct Statistics {
  int64_t count = 0;
  int64_t zeros = 0;
  int64_t nans = 0;
  int64_t infinities = 0;
  double sum = 0;
  double squares = 0;
  float largest = 0;
  uint16_t checksum = 0;  // The sum of the top 16 bits of each value as a float32.

  void add(const std::byte* data, DType dtype, int64_t elements);
  void merge(const Statistics& other);

  double mean() const { return count == 0 ? 0 : sum / static_cast<double>(count); }
  double rms() const { return count == 0 ? 0 : std::sqrt(squares / static_cast<double>(count)); }
  // The sum of squares about the mean.
  double spread() const { return squares - sum * mean(); }
};

}  // namespace tensorferry
