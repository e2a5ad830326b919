#pragma once

#include "storage/file.h"

namespace tensorferry {

// Refuses a missing path when it can tell what was meant: a model on the Hub, or a name whose
// accents are encoded otherwise. Other missing paths are left to whoever opens them.
void explain_if_mistyped(const Path& path);

// `user_path`, for a checkpoint that should exist.
Path source_path(const std::string& text);

}  // namespace tensorferry
