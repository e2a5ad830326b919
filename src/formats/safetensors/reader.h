#pragma once

// This folder reads and writes safetensors, as one file or as shards with an index. A header is
// checked in full before any tensor is handed out. Files that we write also carry a CRC-32C of each
// tensor in their metadata.

#include "formats/checkpoint.h"

namespace tensorferry {

inline constexpr const char* kSafetensorsFile = "model.safetensors";
inline constexpr const char* kAdapterFile = "adapter_model.safetensors";
inline constexpr const char* kSafetensorsIndex = "model.safetensors.index.json";

bool has_safetensors(const Path& folder);

// Opens one file, an index, or a folder's weights as transformers would choose them. A complete set
// of shards is read even if its index is stale or absent.
Checkpoint open_safetensors(const Path& path, Notes& notes, const TensorFilter& wanted);

}  // namespace tensorferry
