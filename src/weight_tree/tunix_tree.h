#pragma once

#include "weight_tree/weight_tree.h"

// The trees of Tunix's own models, whose layers lie at the root where MaxText has a decoder.
namespace tensorferry {

bool has_tunix_names(const Checkpoint& checkpoint);

// The tree path without NNX's `.value`, and without the name of the step's item.
std::string tunix_name(const std::string& stored);

}  // namespace tensorferry
