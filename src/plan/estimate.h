#pragma once

#include "plan/delivery.h"

namespace tensorferry {

// Refuses a bucket that could not take the output.
Estimate estimate(const Transfer& transfer, const Destination& destination, const Budget& budget);

}  // namespace tensorferry
