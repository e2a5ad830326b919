#pragma once

// This folder reads and writes Orbax checkpoints without Orbax or TensorStore. A run holds steps, a
// step holds trees, and a tree keeps each tensor as a zarr array in OCDBT or in plain files. Trees
// that we write are OCDBT and zarr3.

#include "formats/checkpoint.h"

namespace tensorferry {

Checkpoint open_orbax_tree(const Path& tree, const TensorFilter& wanted);

}  // namespace tensorferry
