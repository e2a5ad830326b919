#pragma once

#include "lora/adapter.h"

namespace tensorferry {

// What Qwix's factors on one of Tunix's own models do to `base`, which may be of any side.
std::vector<LoraUpdate> tunix_updates(const Adapter& adapter, const Model& base);

}  // namespace tensorferry
