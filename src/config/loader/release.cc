#include "config/loader/release.h"

#include <algorithm>

#include "base/embedded.h"
#include "config/settings/builtin.h"
#include "config/settings/value.h"
#include "subprocess/python.h"

namespace tensorferry {
namespace {

const Json& declared_for(Trainer trainer, const Json& declarations, const char* part) {
  return member(member(declarations, trainer == Trainer::kRl ? "rl" : "train"), part);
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

void Release::look_around(const Path& file) {
  if (contains(file.native(), "://")) return;
  std::error_code ignored;
  for (Path at = std::filesystem::weakly_canonical(std::filesystem::absolute(file), ignored);
       at.has_relative_path() && folder_.empty();) {
    at = at.parent_path();
    for (const Path& folder :
         {at, at / "configs", at / "src/maxtext/configs", at / "src/MaxText/configs"}) {
      if (folder_.empty() && is_configs_folder(folder)) folder_ = folder;
    }
  }
}

std::optional<SettingsSource> Release::file(const std::string& name) const {
  if (!folder_.empty() && is_file(folder_ / name)) {
    SettingsSource source = read_settings_file(folder_ / name);
    source.is_maxtexts = true;
    return source;
  }
  // A checkpoint's settings are read without evidence, and may name a model of any version.
  const std::optional<Overrides> values =
      evidence_ ? builtin_file(name, version()) : builtin_file(name);
  if (!values) return std::nullopt;
  SettingsSource source{.name = name, .is_maxtexts = true};
  for (const auto& [key, text] : *values) put(source.values, key, parse_value(text, name));
  return source;
}

void Release::read_declarations(Notes& notes) {
  const Path types = folder_ / "types.py";
  if (folder_.empty() || !is_file(types)) return;
  const PythonOutcome outcome =
      run_python(std::string(embedded_file("maxtext_declarations.py")), folder_);
  if (outcome.succeeded) {
    declarations_ = parse_json_object(outcome.output, "what Python read from " + types.string());
    return;
  }
  notes.say(
      fmt::format("{} cannot be read ({}), so settings are checked against the built-in schema",
                  types.string(), outcome.last_error_line),
      "Reading it needs Python 3.11 or later, and no older than the one that MaxText runs on.");
}

Schema Release::schema(Trainer trainer) const {
  Schema known = builtin_schema(trainer, version());
  if (folder_.empty()) return known;
  const Json& fields = declared_for(trainer, declarations_, "fields");
  if (!fields.contains("model_name")) {
    declare_from_files(*this, trainer, known);
    return known;
  }
  Schema own;
  for (const auto& item : fields.items()) {
    const Json& read = item.value();
    Field field = known.contains(item.key()) ? known.at(item.key()) : Field{"any", "null"};
    if (read.contains("type")) field.type = value_text(read["type"]);
    if (read.contains("default")) field.fallback = spell(read["default"]);
    own.emplace(item.key(), std::move(field));
  }
  return own;
}

Strings Release::remat_list(Trainer trainer) const {
  Strings names;
  for (const Json& name : declared_for(trainer, declarations_, "remat_tensors"))
    names.push_back(value_text(name));
  return names;
}

}  // namespace tensorferry
