#include "config/loader/release.h"

#include <algorithm>

#include "config/settings/builtin.h"
#include "config/settings/value.h"

namespace tensorferry {
namespace {

const char* class_of(Trainer trainer) {
  return trainer == Trainer::kRl ? "RLConfig" : "MaxTextConfig";
}

// Users keep a base.yml of their own too, so that alone does not make a folder MaxText's.
bool is_configs_folder(const Path& folder) {
  return is_file(folder / "base.yml") &&
         (is_file(folder / "types.py") || is_file(folder / "pyconfig.py") ||
          is_file(folder.parent_path() / "pyconfig.py") ||
          (folder.filename() == "configs" &&
           lowercase(folder.parent_path().filename().string()) == "maxtext"));
}

// Versions from before types.py have no schema: whatever their files name is a setting.
void declare_from_files(const Release& release, Trainer trainer, Schema& schema) {
  for (const char* name : {"base.yml", trainer == Trainer::kRl ? "post_train/rl.yml" : ""}) {
    const SettingsSource source = release.file(name).value_or(SettingsSource{});
    for (const auto& item : source.values.items()) schema.emplace(item.key(), Field{"any", "null"});
  }
  std::string& models = schema.at("model_name").type;
  if (!is_folder(release.folder() / "models")) return;
  for (const std::string& name : list_folder(release.folder() / "models")) {
    if (name.ends_with(".yml")) models.insert(models.size() - 1, "," + Path(name).stem().string());
  }
}

}  // namespace

Release Release::around(const Path& file) {
  Release release;
  if (contains(file.native(), "://")) return release;
  std::error_code ignored;
  for (Path at = std::filesystem::weakly_canonical(std::filesystem::absolute(file), ignored);
       at.has_relative_path() && release.folder_.empty();) {
    at = at.parent_path();
    for (const Path& folder :
         {at, at / "configs", at / "src/maxtext/configs", at / "src/MaxText/configs"}) {
      if (release.folder_.empty() && is_configs_folder(folder)) release.folder_ = folder;
    }
  }
  if (release.folder_.empty()) return release;
  for (const char* module : {"../common/common_types.py", "../common_types.py", "types.py"}) {
    if (is_file(release.folder_ / module)) release.source_.add(read_file(release.folder_ / module));
  }
  return release;
}

std::optional<SettingsSource> Release::file(const std::string& name) const {
  if (!folder_.empty() && is_file(folder_ / name)) {
    SettingsSource source = read_settings_file(folder_ / name);
    source.is_maxtexts = true;
    return source;
  }
  const std::optional<Overrides> values = builtin_file(name);
  if (!values) return std::nullopt;
  SettingsSource source{.name = name, .is_maxtexts = true};
  for (const auto& [key, text] : *values) put(source.values, key, parse_value(text, name));
  return source;
}

Schema Release::schema(Trainer trainer) const {
  Schema known = builtin_schema(trainer);
  if (folder_.empty()) return known;
  Schema own = source_.fields(class_of(trainer));
  if (!own.contains("model_name")) {
    declare_from_files(*this, trainer, known);
    return known;
  }
  for (auto& [key, field] : own) {
    const Field otherwise = known.contains(key) ? known.at(key) : Field{"any", "null"};
    if (field.type.empty()) field.type = otherwise.type;
    if (field.fallback.empty()) field.fallback = otherwise.fallback;
  }
  return own;
}

Strings Release::remat_list(Trainer trainer) const { return source_.remat_list(class_of(trainer)); }

}  // namespace tensorferry
