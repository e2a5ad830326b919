#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/notes.h"
#include "formats/tensor.h"
#include "storage/file.h"

namespace tensorferry {

enum class Format : uint8_t { kOrbax, kSafetensors };

inline std::string_view name_of(Format format) {
  return format == Format::kOrbax ? "Orbax" : "safetensors";
}

// A set of named, lazy tensors. An Orbax tensor's name is its tree path joined with ".".
struct Checkpoint {
  Format format = Format::kSafetensors;
  Path path;             // The tree directory, the model folder or the one file.
  std::string encoding;  // For people: "OCDBT, zarr3" or "4 files".
  std::optional<int64_t> step;
  std::vector<Tensor> tensors;
  Strings other_leaves;  // Strings, which have no place among tensors.
  Strings filtered_out;
  std::vector<Path> files;  // Of safetensors; links may lead outside `path`.

  // What is read, and so must not be written over.
  std::vector<Path> sources() const {
    std::vector<Path> all = files;
    all.push_back(path);
    return all;
  }
  // Where config.json and its like would be.
  Path folder() const { return is_folder(path) ? path : path.parent_path(); }
};

// Says which tensors to open. Nothing of the others is read, not even their shapes.
using TensorFilter = std::function<bool(const std::string& name)>;

// Opens an Orbax run, step or tree, a Hugging Face folder or a safetensors file. Reads metadata
// only.
Checkpoint open_checkpoint(const Path& path, Notes& notes, const TensorFilter& wanted = {});

}  // namespace tensorferry
