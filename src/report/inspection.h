#pragma once

#include <optional>
#include <string>

#include "formats/checkpoint.h"

namespace tensorferry {

// What a checkpoint's metadata says about it.
struct Inspection {
  Checkpoint checkpoint;
  std::string layout;  // Empty for a tree that is no model.
  std::optional<bool> scanned;
  std::string family;
  Strings models;  // The presets that it may be.
  std::string model_text;
  int64_t parameters = 0;  // Optimizer and RNG state do not count.
};

Inspection inspect(const Path& path, Notes& notes);
std::string format_inspection(const Inspection& inspection);
std::string format_inspection_json(const Inspection& inspection);

}  // namespace tensorferry
