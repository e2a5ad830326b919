#pragma once

#include <memory>
#include <vector>

#include "formats/orbax/tree_structure.h"
#include "formats/tensor_writer.h"

namespace tensorferry {

// One tree of a step.
struct OrbaxItem {
  std::string name;         // Its folder.
  size_t first_tensor = 0;  // It holds those up to the next item's first.
  TreeStructure structure;
};

struct OrbaxOptions {
  std::vector<OrbaxItem> items;
  bool compress = false;
  bool scan_layers = true;    // MaxText reads this from the metadata.
  std::vector<Shape> chunks;  // For each tensor. They divide its tile.
  // Members of the step's metadata that are kept from another step, as JSON.
  std::string kept_metadata = "{}";
  std::map<std::string, Path> kept_files;  // By their names in the step.
};

// Writes one step: OCDBT and zarr3, with a key for each tile and a checksum on every chunk. A
// tensor's tree path is its name split at each ".". `step` is relative to the output.
std::unique_ptr<TensorWriter> write_orbax_step(StagedOutput& staged, const Path& step,
                                               const std::vector<OutputTensor>& tensors,
                                               const OrbaxOptions& options);

}  // namespace tensorferry
