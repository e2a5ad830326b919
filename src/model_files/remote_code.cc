#include "model_files/remote_code.h"

#include <algorithm>
#include <cctype>

#include "base/json.h"
#include "config/hf_config.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxCodeFiles = 1000;

// "modeling_x.X" lies in modeling_x.py. "owner/model--modeling_x.X" lies in another repository.
Strings files_named_by(const Json& entry) {
  Strings names;
  // A tokenizer's entry lists a slow and a fast class, of which either may be null.
  for (const Json& reference : entry) {
    if (!reference.is_string()) continue;
    const auto& text = reference.get_ref<const std::string&>();
    if (!contains(text, "--")) names.push_back(text.substr(0, text.rfind('.')) + ".py");
  }
  return names;
}

Strings files_named_in(const Path& config) {
  Strings names;
  try {
    const Json json = parse_json(read_file(config), config.string());
    for (const Json& entry : member(json, kAutoMap)) {
      for (std::string& name : files_named_by(entry)) names.push_back(std::move(name));
    }
  } catch (const InputError&) {
    // It is only carried, and whatever reads it will say what is wrong.
  }
  return names;
}

// The words of each statement, with any dots in them. Comments are left out.
std::vector<Strings> statements_of(const std::string& source) {
  std::vector<Strings> statements;
  bool is_continued = false;
  for (std::string line : split(source, '\n')) {
    line = trimmed(line.substr(0, line.find('#')));
    if (!is_continued) statements.emplace_back();
    const bool is_listing = is_continued || (line.starts_with("from ") && contains(line, "("));
    is_continued = line.ends_with('\\') || (is_listing && !contains(line, ")"));
    const auto parts_words = [](unsigned char c) {
      return std::isalnum(c) == 0 && c != '_' && c != '.';
    };
    std::replace_if(line.begin(), line.end(), parts_words, ' ');
    for (std::string& word : split(line, ' ')) {
      if (!word.empty()) statements.back().push_back(std::move(word));
    }
  }
  return statements;
}

// Every dotted name that an import may load as a module. Most of them are not ours.
Strings imported_modules(const std::string& source) {
  Strings modules;
  for (const Strings& words : statements_of(source)) {
    if (words.size() >= 2 && words[0] == "import")
      modules.insert(modules.end(), words.begin() + 1, words.end());
    if (words.size() < 3 || words[0] != "from" || words[2] != "import") continue;
    const std::string& package = words[1];
    modules.push_back(package);
    for (size_t i = 3; i < words.size(); ++i)
      modules.push_back(package + (package.ends_with('.') ? "" : ".") + words[i]);
  }
  return modules;
}

// Where `module` and the packages around it would lie, if `importer` imports it.
Strings places_of(const std::string& module, const Path& importer) {
  const size_t dots = std::min(module.find_first_not_of('.'), module.size());
  Path place = dots == 0 ? Path() : importer;
  for (size_t i = 0; i < dots; ++i) {
    if (place.empty()) return {};
    place = place.parent_path();
  }
  Strings places;
  for (const std::string& part : split(module.substr(dots), '.')) {
    if (part.empty()) break;
    place /= part;
    places.push_back(place.string() + ".py");
    places.push_back(place / "__init__.py");
  }
  return places;
}

// By listings, which spare a server a request for each library that the code imports. No listing
// leads out of the folder.
class Listings {
 public:
  explicit Listings(Path folder) : folder_(std::move(folder)) {}

  bool have_file(const std::string& name) {
    Path place = folder_;
    for (const std::string& part : split(name, '/')) {
      const auto [entry, is_new] = names_.try_emplace(place);
      if (is_new && is_folder(place)) entry->second = list_folder(place);
      if (!is_one_of(part, entry->second)) return false;
      place /= part;
    }
    return !is_folder(place);
  }

 private:
  Path folder_;
  std::map<Path, Strings> names_;
};

FileSet with_imports(const Path& folder, Strings wanted) {
  FileSet files;
  Listings listings(folder);
  while (!wanted.empty()) {
    const std::string name = std::move(wanted.back());
    wanted.pop_back();
    if (files.contains(name) || !listings.have_file(name)) continue;
    files[name] = folder / name;
    require_at_most(std::ssize(files), kMaxCodeFiles, "files of remote code", folder.native());
    for (const std::string& module : imported_modules(read_file(folder / name))) {
      for (std::string& place : places_of(module, name)) wanted.push_back(std::move(place));
    }
  }
  return files;
}

}  // namespace

FileSet model_code(const Path& folder) {
  const Path config = folder / kHfConfigFile;
  return is_file(config) ? with_imports(folder, files_named_in(config)) : FileSet{};
}

FileSet tokenizer_code(const Path& folder, const FileSet& files) {
  Strings wanted;
  for (const auto& [name, path] : files) {
    if (is_code(name)) wanted.push_back(name);
    if (name == kGenerationFile || !name.ends_with("_config.json")) continue;
    for (std::string& named : files_named_in(path)) wanted.push_back(std::move(named));
  }
  return with_imports(folder, std::move(wanted));
}

void drop_absent_code(Json& config, const FileSet& files, Notes& notes) {
  if (!member(config, kAutoMap).is_object()) return;
  Json kept = Json::object();
  Strings dropped;
  for (const auto& entry : config[kAutoMap].items()) {
    const Strings names = files_named_by(entry.value());
    const auto absent = std::find_if(
        names.begin(), names.end(), [&](const std::string& name) { return !files.contains(name); });
    if (absent == names.end()) {
      kept[entry.key()] = entry.value();
    } else {
      dropped.push_back(fmt::format("{} ({})", entry.key(), *absent));
    }
  }
  if (dropped.empty()) return;
  notes.warn(fmt::format(
      "leaving {} out of auto_map, since that code is not with the checkpoint. transformers will "
      "use its own.",
      list_some(dropped)));
  config[kAutoMap] = kept;
  if (kept.empty()) config.erase(kAutoMap);
}

}  // namespace tensorferry
