#include "model_files/companion_files.h"

#include <algorithm>

#include "base/encoding.h"
#include "base/json.h"
#include "base/units.h"
#include "config/hf_config.h"
#include "model_files/remote_code.h"
#include "storage/local/local_copy.h"

namespace tensorferry {
namespace {

bool is_companion(const std::string& name) {
  return name.starts_with("tokeniz") || name.starts_with("chat_template") ||
         name.ends_with(".tiktoken") || name.ends_with("piece.model") ||
         is_one_of(name, {kGenerationFile, "special_tokens_map.json", "added_tokens.json",
                          "vocab.json", "vocab.txt", "merges.txt", "tekken.json", "tiktoken.model",
                          "preprocessor_config.json", "processor_config.json"});
}

std::optional<std::string> retyped(const Path& path) {
  try {
    const std::string text = to_utf8(read_file(path), path.native());
    const Json typed = HfConfig::read(path).json();
    // Python reads NaN and Infinity, which would be lost.
    const bool stays =
        contains(text, "NaN") || contains(text, "Infinity") ||
        Json::parse(text, nullptr, /*allow_exceptions=*/false).dump() == typed.dump();
    return stays ? std::nullopt : std::optional(format_json(typed));
  } catch (const InputError&) {
    return std::nullopt;  // It is only carried, and whatever reads it will say what is wrong.
  }
}

// Its text as transformers needs it, if that is not how it was saved.
std::optional<std::string> mended_json(const Path& name, const Path& path) {
  if (name.extension() != ".json") return std::nullopt;
  if (name == kGenerationFile) {
    if (std::optional<std::string> text = retyped(path)) return text;
  }
  // A byte-order mark is never ASCII.
  const File file = File::open(path);
  unsigned char first = 0;
  if (file.size() > 0) file.read(0, &first, 1);
  return first >= 0x80 ? std::optional(to_utf8(read_file(path), path.native())) : std::nullopt;
}

}  // namespace

FileSet companion_files(const Path& folder) {
  FileSet files;
  for (const std::string& name : list_folder(folder)) {
    if (is_companion(name) && !is_folder(folder / name)) files[name] = folder / name;
  }
  files.merge(tokenizer_code(folder, files));
  files.merge(model_code(folder));
  if (is_folder(folder / kTemplateFolder)) {
    for (const std::string& name : list_folder(folder / kTemplateFolder)) {
      files[Path(kTemplateFolder) / name] = folder / kTemplateFolder / name;
    }
  }
  // A broken link or a Git LFS pointer should stop the run now, not after the weights.
  for (const auto& [name, path] : files) {
    if (File::open(path).size() < kKiB) read_file(path);
  }
  return files;
}

bool has_tokenizer(const FileSet& files) {
  return std::any_of(files.begin(), files.end(), [](const auto& entry) {
    const std::string& name = entry.first;
    return name != kGenerationFile && (is_companion(name) || !is_code(name));
  });
}

void copy_files(const FileSet& files, const Path& folder) {
  for (const auto& [name, path] : files) {
    const Path target = path_inside(folder, name);
    if (const std::optional<std::string> text = mended_json(name, path)) {
      write_file(target, *text);
      continue;
    }
    File to = File::create(target);
    copy_content(File::open(path), to);
    to.flush();
    to.close();
  }
}

}  // namespace tensorferry
