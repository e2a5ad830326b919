#pragma once

#include <span>

#include "formats/orbax/writer.h"

// The JSON files and commit markers. MaxText looks in the tree, and a checkpoint manager in the
// step.
namespace tensorferry {

void write_tree_metadata(const Path& tree, std::span<const OutputTensor> tensors,
                         const TreeStructure& structure, const OrbaxOptions& options);
void write_step_metadata(const Path& step, const OrbaxOptions& options);

}  // namespace tensorferry
