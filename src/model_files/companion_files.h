// The files beside a Hugging Face model's weights: the tokenizer, chat templates and remote code.
// This folder finds them, reads what the checks need from them, and carries them to the output.

#pragma once

#include <map>
#include <string>

#include "storage/file.h"

namespace tensorferry {

inline constexpr const char* kGenerationFile = "generation_config.json";
inline constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";
inline constexpr const char* kTemplateFolder = "additional_chat_templates";

// Files by their names in a model folder.
using FileSet = std::map<std::string, Path>;

// The tokenizer, chat template and generation files of a model folder, and its remote code.
FileSet companion_files(const Path& folder);
// Whether any of them is a tokenizer's, and not only the model's.
bool has_tokenizer(const FileSet& files);
void copy_files(const FileSet& files, const Path& folder);

}  // namespace tensorferry
