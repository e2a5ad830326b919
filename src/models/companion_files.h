#pragma once

#include <map>
#include <string>

#include "storage/file.h"

namespace tensorferry {

inline constexpr const char* kGenerationFile = "generation_config.json";

// Files by their names in a model folder.
using FileSet = std::map<std::string, Path>;

// The tokenizer, chat template and generation files of a model folder.
FileSet companion_files(const Path& folder);
void copy_files(const FileSet& files, const Path& folder);

}  // namespace tensorferry
