#pragma once

#include <memory>
#include <vector>

#include "formats/tensor_writer.h"

namespace tensorferry {

struct OrbaxOptions {
  std::string item = "items";  // The tree's folder in the step.
  bool compress = false;
  bool scan_layers = true;    // MaxText reads this from the metadata.
  std::vector<Shape> chunks;  // For each tensor. They divide its tile.
};

// Writes one step: OCDBT and zarr3, with a key for each tile and a checksum on every chunk. A
// tensor's tree path is its name split at each ".". `step` is relative to the output.
std::unique_ptr<TensorWriter> write_orbax_step(StagedOutput& staged, const Path& step,
                                               const std::vector<OutputTensor>& tensors,
                                               const OrbaxOptions& options);

}  // namespace tensorferry
