#pragma once

#include "config/loader/resolve.h"

namespace tensorferry {

// A demand of MaxText's loader that the settings do not meet.
struct Violation {
  std::string check;  // "settings", "mesh" or "remat".
  std::string code;
  std::string message;
  std::string fix;
};

// Those of data/constraints*.txt that hold in the run's version, and of the pipeline.
std::vector<Violation> broken_constraints(const Config& config);
std::vector<Violation> pipeline_violations(const Config& config);

// Of the divisors of `whole`, the nearest to `wanted` by ratio.
int64_t nearest_divisor(int64_t whole, int64_t wanted);

}  // namespace tensorferry
