#include "config/loader/config_file.h"

#include <algorithm>

#include "config/loader/sources.h"
#include "config/settings/builtin.h"
#include "config/settings/settings.h"
#include "config/settings/value.h"

namespace tensorferry {
namespace {

// Paths and prompts are the user's text here, whatever YAML would make of them.
Strings words_of(const Overrides& arguments) {
  Strings words;
  for (const auto& [key, text] : arguments) {
    const bool is_yaml = Settings::is_read(key) && !key.ends_with("_path");
    words.push_back(key + "=" + (is_yaml ? text : spell(replace_all(text, "${", "\\${"))));
  }
  return words;
}

// MaxText's own files may be newer than our list of keys. A near miss of one we read is a typo.
void refuse_typos(const SettingsSource& file) {
  if (file.is_maxtexts || file.path.filename() == "base.yml") return;
  for (const auto& [key, value] : flatten(file.values)) {
    const std::string hint = is_known_key(key) ? "" : suggestion(key, Settings::keys());
    if (!hint.empty()) fail("{}: '{}' is not a MaxText setting.{}", file.name, key, hint);
  }
}

// Where the model's file on disk gives other values than the built-in one, those count.
void follow_model_file(const Sources& sources, Overrides& overrides) {
  if (!sources.model || sources.model->path.empty()) return;
  const Overrides builtin =
      builtin_file("models/" + sources.model->path.filename().string()).value_or(Overrides{});
  const Settings preset = Settings().with(builtin);
  for (const std::string& key : Settings::keys()) {
    const bool is_models =
        builtin.contains(key) || find_value(sources.model->values, key) != nullptr;
    const Json* value = find_value(sources.merged, key);
    if (!is_models || key == kAxisRulesKey || overrides.contains(key)) continue;
    const std::string text = value != nullptr ? value_text(*value) : Settings().spelling(key);
    if (!preset.equals(key, text)) overrides[key] = text;
  }
}

}  // namespace

StatedSettings read_stated_settings(const Path& file, const Overrides& arguments, Notes& notes) {
  StatedSettings stated{.overrides = arguments};
  const Environment environment = process_environment();
  const auto variable = environment.lower_bound("M_");
  if (file.empty() && (variable == environment.end() || !variable->first.starts_with("M_")))
    return stated;

  const Sources sources = gather({file, {}, words_of(arguments), environment, true}, notes);
  bool has_rules =
      sources.model && !sources.model->is_maxtexts && sources.model->values.contains(kAxisRulesKey);
  for (const SettingsSource& source : sources.files) {
    if (source.path.empty() && source.name == "base.yml") continue;  // These are the defaults.
    refuse_typos(source);
    has_rules |= !source.is_maxtexts && source.values.contains(kAxisRulesKey);
    for (const auto& [key, value] : flatten(source.values)) {
      const Json* filled =
          sources.source_of(key) == &source ? find_value(sources.merged, key) : nullptr;
      stated.file[key] = value_text(filled != nullptr ? *filled : value);
    }
  }
  for (const char* key : {"base_config", kAxisRulesKey}) stated.file.erase(key);
  for (const auto& item : sources.variables.values.items()) {
    if (item.key() == "model_name") continue;  // It names no model file, of which `gather` warns.
    (Settings::is_read(item.key()) ? stated.overrides : stated.file)[item.key()] =
        value_text(item.value());
  }
  follow_model_file(sources, stated.overrides);
  // A file without a base_config has no rules to MaxText, but here it only adds to the defaults.
  if (has_rules) {
    stated.overrides[kAxisRulesKey] = spell(sources.merged.at(kAxisRulesKey));
    stated.overrides["override_logical_axis_rules"] =
        format_setting(sources.merged.contains("mesh_axes"));
  }
  return stated;
}

bool names_config_file(const std::string& word) {
  const bool is_yaml = is_one_of(lowercase(Path(word).extension().string()), {".yml", ".yaml"});
  return is_yaml && !is_setting_word(word);
}

bool is_setting_word(const std::string& word) {
  return word.find('=') < word.find('/') && !is_present(word);
}

std::string stated_text(const Overrides& file, const Overrides& overrides, const std::string& key) {
  for (const Overrides* place : {&overrides, &file}) {
    if (!place->contains(key)) continue;
    const std::string& text = place->at(key);
    return is_one_of(lowercase(text), {"null", "none", "~", "''", "\"\""}) ? "" : text;
  }
  return "";
}

Overrides read_config_file(const Path& file) {
  Notes unheard;
  return read_stated_settings(file, {}, unheard).file;
}

}  // namespace tensorferry
