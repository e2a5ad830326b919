#include "plan/source_state.h"

#include <set>

#include "base/json.h"
#include "config/hf_config.h"
#include "formats/orbax/directory.h"
#include "formats/orbax/ocdbt_encoding.h"

namespace tensorferry {
namespace {

// Such as .DS_Store, or what NFS and rsync leave. zarr's own files start with a dot too.
bool is_stray(const Path& name) {
  const std::string last = name.filename();
  return last.starts_with('.') && !last.starts_with(".z");
}

// OCDBT never changes a value without its manifest, so there the other folders do not matter.
bool bears_on_tree(const Path& tree, const std::string& name, bool is_ocdbt) {
  if (is_one_of(name, {kTreeMetadataFile, kAggregateFile, "d", "tensorferry"}) ||
      name.starts_with("manifest.") || name.starts_with("ocdbt."))
    return true;
  return !is_ocdbt && !name.starts_with('.') && is_folder(tree / name);
}

// Relative to the source. A model's weights are sources of their own.
Strings files_that_matter(const Path& source) {
  if (!is_folder(source)) return files_below(source);
  if (!is_orbax_tree(source))
    return is_file(source / kHfConfigFile) ? Strings{kHfConfigFile} : Strings();
  const bool is_ocdbt = is_file(source / ocdbt::kManifestFile);
  Strings files;
  for (const std::string& name : list_folder(source)) {
    if (!bears_on_tree(source, name, is_ocdbt)) continue;
    for (const std::string& inner : files_below(source / name)) {
      if (!is_stray(inner)) files.push_back(inner.empty() ? name : name + "/" + inner);
    }
  }
  return files;
}

}  // namespace

SourceState::SourceState(const std::vector<Path>& sources) {
  for (const Path& source : sources) {
    for (const std::string& name : files_that_matter(source)) {
      const Path file = name.empty() ? source : source / name;
      const Strings& both = versions_[file] = {apparent_version(file), file_version(file)};
      apparent_ += name + '\0' + both[0] + '\n';
      exact_ += name + '\0' + both[1] + '\n';
    }
    if (!is_remote(source)) continue;
    apparent_ += source;
    exact_ += source;
  }
}

std::string SourceState::record() const { return format_json(versions_); }

Strings SourceState::differences(const Strings& records, size_t column) const {
  std::set<std::string> all;
  for (const std::string& record : records) {
    const Json old = Json::parse(record, nullptr, /*allow_exceptions=*/false);
    if (!old.is_object()) continue;
    std::set<std::string> paths;
    bool is_same_source = false;
    for (const auto& [path, both] : versions_) {
      const Json& was = member(old, path);
      is_same_source |= !was.is_null();
      if (!was.is_array() || was.size() != both.size() || was[column] != both[column])
        paths.insert(path);
    }
    for (const auto& item : old.items()) {
      if (!versions_.contains(item.key())) paths.insert(item.key());
    }
    if (is_same_source) all.merge(paths);
  }
  return {all.begin(), all.end()};
}

std::string first_release_versions(const std::vector<Path>& sources) {
  std::string text;
  for (const Path& source : sources) {
    const Path read = is_folder(source) && !is_orbax_tree(source) ? source / kHfConfigFile : source;
    for (const std::string& name : files_below(read))
      text += name + '\0' + file_version(name.empty() ? read : read / name) + '\n';
    if (is_remote(source)) text += source;
  }
  return text;
}

}  // namespace tensorferry
