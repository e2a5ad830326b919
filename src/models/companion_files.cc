#include "models/companion_files.h"

#include "base/encoding.h"
#include "base/units.h"
#include "storage/local_copy.h"

namespace tensorferry {
namespace {

constexpr const char* kTemplateFolder = "additional_chat_templates";

bool is_companion(const std::string& name) {
  return name.starts_with("tokeniz") || name.starts_with("chat_template") ||
         name.ends_with(".tiktoken") || name.ends_with("piece.model") ||
         is_one_of(name, {kGenerationFile, "special_tokens_map.json", "added_tokens.json",
                          "vocab.json", "vocab.txt", "merges.txt", "tekken.json", "tiktoken.model",
                          "preprocessor_config.json", "processor_config.json"});
}

// transformers cannot read JSON that starts with a byte-order mark, which is never ASCII.
bool is_marked_json(const Path& name, const File& file) {
  unsigned char first = 0;
  if (name.extension() == ".json" && file.size() > 0) file.read(0, &first, 1);
  return first >= 0x80;
}

}  // namespace

FileSet companion_files(const Path& folder) {
  FileSet files;
  for (const std::string& name : list_folder(folder)) {
    if (is_companion(name) && !is_folder(folder / name)) files[name] = folder / name;
  }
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

void copy_files(const FileSet& files, const Path& folder) {
  for (const auto& [name, path] : files) {
    const File from = File::open(path);
    if (is_marked_json(name, from)) {
      write_file(folder / name, to_utf8(read_file(path), path.string()));
      continue;
    }
    const File to = File::create(folder / name);
    copy_content(from, to);
    to.flush();
  }
}

}  // namespace tensorferry
