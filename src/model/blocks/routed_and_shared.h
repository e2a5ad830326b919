#pragma once

#include "model/module.h"

namespace tensorferry {

// MaxText's RoutedAndSharedMoE, as the families after DeepSeek-V3 use it: a bias chooses the
// experts without weighing them, and every token passes through the shared ones too.

// `moe` is the block's own module.
void add_routed_and_shared(const Module& moe, const Experts& experts);

// Gives these experts to the layers from `first` on.
void read_routed_and_shared(const ModelSettings& settings, int64_t first,
                            Architecture& architecture);

}  // namespace tensorferry
