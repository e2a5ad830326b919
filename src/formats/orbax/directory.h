#pragma once

#include <optional>

#include "base/notes.h"
#include "storage/file.h"

namespace tensorferry {

inline constexpr const char* kTreeMetadataFile = "_METADATA";
inline constexpr const char* kStepMetadataFile = "_CHECKPOINT_METADATA";
inline constexpr const char* kAggregateFile = "checkpoint";
inline constexpr const char* kCommitFile = "commit_success.txt";

struct TreeLocation {
  Path path;
  std::optional<int64_t> step;
};

bool is_orbax_tree(const Path& folder);

// The tree that a run root (its latest finished step), a step or a tree stands for. Nothing if
// `folder` is none of these. A save that did not finish is an error.
std::optional<TreeLocation> locate_orbax_tree(const Path& folder, Notes& notes);

}  // namespace tensorferry
