#pragma once

#include "base/json_fwd.h"
#include "base/notes.h"
#include "model_files/companion_files.h"

// The Python files that transformers runs under trust_remote_code. We only read them as text.
namespace tensorferry {

inline constexpr const char* kAutoMap = "auto_map";

inline bool is_code(const std::string& name) { return name.ends_with(".py"); }

// The files that auto_map in the folder's config.json names, and all that they import.
FileSet model_code(const Path& folder);
// The same for a tokenizer's and a processor's `files`, which lie in `folder`.
FileSet tokenizer_code(const Path& folder, const FileSet& files);

// Drops each entry of the config's auto_map whose code is not among `files`, since transformers
// would fail on it.
void drop_absent_code(Json& config, const FileSet& files, Notes& notes);

}  // namespace tensorferry
