#pragma once

#include "formats/orbax/writer.h"

namespace tensorferry {

// The JSON files and commit markers of a step and its tree.
void write_orbax_metadata(const Path& step, const std::vector<OutputTensor>& tensors,
                          const OrbaxOptions& options);

}  // namespace tensorferry
