#pragma once

#include "model/weights.h"

namespace tensorferry {

inline constexpr const char* kMtpBlock = "mtp_block.";

// The extra layers of multi-token prediction (MTP). Each is two norms, a projection and one more
// layer like the last.
void add_mtp_layers(WeightList& weights);

}  // namespace tensorferry
