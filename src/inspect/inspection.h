#pragma once

// This folder describes a checkpoint from its metadata alone: its layout, its steps, the model that
// it seems to be, and its tensors. It reads no weights.

#include <optional>
#include <string>

#include "formats/checkpoint.h"
#include "formats/orbax/steps.h"
#include "identify/origins.h"
#include "weight_tree/model_request.h"

namespace tensorferry {

// What a checkpoint's metadata says about it.
struct Inspection {
  Checkpoint checkpoint;
  std::string layout;  // Empty for a tree that is no model.
  std::optional<bool> scanned;
  std::string family;
  Strings models;  // The presets that it may be.
  std::string model_text;
  int64_t parameters = 0;                    // Optimizer and RNG state do not count.
  std::map<std::string, int64_t> quantized;  // How many tensors each coding has.
  Steps steps;                               // Of the run that it belongs to.
  Path run_settings;
  Path base;

  struct Setting {
    std::string key;
    std::string value;
    Origin origin = Origin::kPreset;
  };
  std::vector<Setting> settings;  // Those that decide what a MaxText model computes.
};

Inspection inspect(const Path& path, const ModelRequest& request, Notes& notes);
std::string format_inspection(const Inspection& inspection);
std::string format_inspection_json(const Inspection& inspection);

}  // namespace tensorferry
