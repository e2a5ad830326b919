#pragma once

#include "model/architecture.h"
#include "model/role.h"

namespace tensorferry {

// The modules that MaxText has taken over from Hugging Face with their names: delta attention,
// attention residuals, gated residuals, the block indexer and the n-gram embedding. The name is
// within the layer, and is empty for any other role.
std::string module_named_alike(const Role& role, const Architecture& architecture, int64_t layer);

}  // namespace tensorferry
