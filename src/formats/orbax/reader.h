#pragma once

#include "formats/checkpoint.h"

namespace tensorferry {

Checkpoint open_orbax_tree(const Path& tree, const TensorFilter& wanted);

}  // namespace tensorferry
