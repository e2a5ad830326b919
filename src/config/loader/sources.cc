#include "config/loader/sources.h"

#include <unistd.h>

#include <algorithm>

#include "config/settings/builtin.h"
#include "config/settings/settings.h"
#include "config/settings/value.h"
#include "storage/location.h"

namespace tensorferry {
namespace {

constexpr const char* kRlFile = "post_train/rl.yml";

std::string shown(const std::string& key, const Json& value) {
  return is_secret(key) ? "(hidden)" : spell(value);
}

// Messages name a local file as the user did.
Path as_given(const Path& file) {
  return contains(file.native(), "://") || file.native().starts_with('~') ? user_path(file) : file;
}

// MaxText finds its own files by their path in a checkout, wherever it is run from.
SettingsSource first_file(const ConfigRequest& request, const Release& release) {
  const std::string path = request.file.string();
  const Path file = as_given(request.file);
  if (contains(path, "://") || is_present(file)) return read_settings_file(file);
  std::string name = request.file.filename() == "base.yml" ? "base.yml" : "";
  if (const size_t at = lowercase(path).find("maxtext/configs/"); at != std::string::npos)
    name = path.substr(path.find("configs/", at) + 8);
  if (path.empty()) name = request.trainer == Trainer::kSft ? "post_train/sft.yml" : "base.yml";
  if (path.empty() && request.trainer == Trainer::kRl) name = kRlFile;
  std::optional<SettingsSource> own = release.file(name);
  return own ? *std::move(own) : read_settings_file(request.file);
}

SettingsSource base_of(const SettingsSource& source, bool is_lenient, Release& release) {
  const Json& base = source.values.at("base_config");
  if (!base.is_string()) fail("{}: base_config must name a file. Remove it.", source.name);
  const Path folder = source.path.parent_path();
  for (const Path& near : {folder, folder / ".."}) {
    const Path joined =
        contains(value_text(base), "://") ? Path(value_text(base)) : near / value_text(base);
    const Path path = as_given(joined);
    if (!source.path.empty() && is_file(path)) {
      release.look_around(path);
      return read_settings_file(path);
    }
    if (!is_lenient) break;
  }
  const bool is_base = is_lenient && Path(value_text(base)).filename() == "base.yml";
  if (std::optional<SettingsSource> own = release.file(is_base ? "base.yml" : value_text(base)))
    return *own;
  fail("{}: base_config {} is neither beside it nor among MaxText's configs. Correct the path.",
       source.name, value_text(base));
}

// By the names that MaxText gives them, since users keep files of their own in its folder too.
bool is_maxtexts_file(const SettingsSource& source, const Release& release) {
  return source.is_maxtexts ||
         (!release.folder().empty() &&
          is_one_of(source.path.filename().string(),
                    {"base.yml", "sft.yml", "rl.yml", "dpo.yml"}) &&
          real_path(source.path).string().starts_with(release.folder().string()));
}

void read_chain(const ConfigRequest& request, Sources& sources) {
  std::vector<SettingsSource>& files = sources.files;
  files = {first_file(request, sources.release)};
  const auto has_base = [&](const Json& values) {
    return request.is_lenient ? is_truthy(member(values, "base_config"))
                              : values.contains("base_config");
  };
  while (has_base(files.back().values)) {
    SettingsSource base = base_of(files.back(), request.is_lenient, sources.release);
    Strings ring;
    for (const SettingsSource& earlier : files) {
      const bool is_same = !base.path.empty() && !earlier.path.empty() &&
                           real_path(base.path) == real_path(earlier.path);
      if (is_same || !ring.empty()) ring.push_back(earlier.name);
    }
    if (!ring.empty()) {
      fail("{} is its own base_config ({} -> {}). Break the cycle.", ring[0], join(ring, " -> "),
           ring[0]);
    }
    files.push_back(std::move(base));
  }
  std::reverse(files.begin(), files.end());
  for (SettingsSource& source : files)
    source.is_maxtexts = is_maxtexts_file(source, sources.release);
}

Trainer trainer_of(const Sources& sources) {
  if (member(sources.merged, "rl").is_object() ||
      Path(sources.files[0].name).filename() == "rl.yml")
    return Trainer::kRl;
  return is_truthy(member(sources.merged, "use_sft")) ? Trainer::kSft : Trainer::kPretrain;
}

std::optional<SettingsSource> find_model_file(const Sources& sources, const std::string& model) {
  if (model == "default") return std::nullopt;
  const Path& config = sources.files.back().path;
  const Path& own = sources.release.folder();
  const std::string name = model_file_name(model);
  std::vector<Path> folders;
  if (!config.empty()) folders = {config.parent_path(), config.parent_path().parent_path()};
  if (!own.empty()) folders.push_back(own);
  // Later versions move the files of old models aside.
  for (const std::string& place : {name, replace_all(name, "models/", "models/deprecated/")}) {
    for (const Path& folder : folders) {
      if (!is_file(folder / place)) continue;
      SettingsSource source = read_settings_file(folder / place);
      source.is_maxtexts = !own.empty() && real_path(folder / ".") == real_path(own);
      return source;
    }
  }
  return sources.release.file(name);
}

// Finds the model's file, and gives `name` the letter case that MaxText has for it.
void choose_model(Json& name, bool is_lenient, Sources& sources, Notes& notes) {
  if (!name.is_string()) return;
  sources.model = find_model_file(sources, name);
  const std::string spelled = spelled_model_name(name);
  if (sources.model || name == spelled) return;
  if (!is_lenient) {
    notes.warn(fmt::format("model_name={} is read as {}, but MaxText itself refuses that spelling",
                           value_text(name), spelled),
               fmt::format("Write {}.", spelled));
  }
  Json& arguments = sources.arguments.values;
  name = (arguments.contains("model_name") ? arguments : sources.merged)["model_name"] = spelled;
  sources.model = find_model_file(sources, spelled);
}

void refuse_conflicts(const SettingsSource& model, const SettingsSource& arguments) {
  Strings conflicts;
  for (const auto& item : arguments.values.items()) {
    const Json* theirs = find_value(model.values, item.key());
    if (theirs == nullptr || same_value(*theirs, item.value())) continue;
    conflicts.push_back(item.key() == kAxisRulesKey
                            ? item.key()
                            : fmt::format("{}={} (the file has {})", item.key(),
                                          shown(item.key(), item.value()),
                                          shown(item.key(), *theirs)));
  }
  if (conflicts.empty()) return;
  fail("the arguments contradict {}: {}. Add override_model_config=true, or leave them out.",
       model.name, join(conflicts, ", "));
}

void warn_of_overridden(const Sources& sources, const SettingsSource& model, Notes& notes) {
  for (const auto& [key, value] : flatten(model.values)) {
    const auto file = std::find_if(sources.files.rbegin(), sources.files.rend(),
                                   [&key = key](const SettingsSource& source) {
                                     return find_value(source.values, key) != nullptr;
                                   });
    if (key == kAxisRulesKey || file == sources.files.rend() || file->is_maxtexts ||
        find_value(sources.arguments.values, key) != nullptr)
      continue;
    const Json& overridden = *find_value(file->values, key);
    // An edited copy of base.yml repeats every default, and means none of them.
    const bool is_copy = !file->values.contains("base_config") && file->values.size() > 100;
    if (same_value(overridden, value) ||
        (is_copy && find_declaration(key) != nullptr &&
         same_value(overridden, parse_value(Settings().spelling(key), key))))
      continue;
    const std::string wanted = key + "=" + shown(key, overridden);
    notes.warn(fmt::format("{} sets {}, but MaxText will use {}={}, because {} overrides it",
                           file->name, wanted, key, shown(key, value), model.name),
               fmt::format("To keep your value, pass the arguments override_model_config=true {}.",
                           wanted));
  }
}

// New rules replace the earlier ones of the same name, and go last.
void lay_rules_over(Json& rules, const SettingsSource& source, bool replaces) {
  const Json& added = member(source.values, kAxisRulesKey);
  if (replaces) rules = Json::array();
  if (!is_truthy(added)) return;
  if (!is_list_of_pairs(added)) {
    fail("{}: {} must be a list of pairs, such as [[embed,[fsdp]],[mlp,tensor]].", source.name,
         kAxisRulesKey);
  }
  for (const Json& rule : added) {
    std::erase_if(rules.get_ref<Json::array_t&>(),
                  [&](const Json& old) { return old[0] == rule[0]; });
  }
  rules.insert(rules.end(), added.begin(), added.end());
}

Json merged_rules(const Sources& sources) {
  Json rules = Json::array();
  for (const SettingsSource& file : sources.files)
    lay_rules_over(rules, file, file.values.contains(kAxisRulesKey));
  for (const SettingsSource* source :
       {sources.model ? &*sources.model : nullptr, &sources.arguments}) {
    if (source == nullptr) continue;
    lay_rules_over(rules, *source,
                   is_truthy(member(source->values, "override_logical_axis_rules")));
  }
  return rules;
}

// A variable is read as the type of the value that it replaces.
Json parse_variable(const std::string& key, const std::string& text, const Json& present) {
  if (present.is_string()) return key == "model_name" ? spelled_model_name(text) : text;
  if (present.is_null() || present.is_structured()) {
    fail("{} cannot set {}, whose value is a list, a map or null. Pass it as an argument.",
         variable_of(key), key);
  }
  std::string type = present.is_number_float() ? "float" : "int";
  if (present.is_boolean()) type = "bool";
  const bool is_refused =
      is_one_of(lowercase(text), {"on", "off"}) || (type == "int" && contains(text, "."));
  const std::optional<Json> value = is_refused ? std::nullopt : coerce(text, type);
  if (!value) fail("{}={} must be {}.", variable_of(key), text, describe_type(type));
  return *value;
}

void read_variables(const ConfigRequest& request, bool may_override, Sources& sources,
                    Notes& notes) {
  sources.variables.name = "environment";
  for (const auto& [name, text] : request.environment) {
    if (!name.starts_with("M_")) continue;
    const std::string key = lowercase(name.substr(2));
    if (!sources.merged.contains(key) || name != variable_of(key)) {
      Strings names;
      for (const auto& item : sources.merged.items()) names.push_back(variable_of(item.key()));
      const std::string hint = is_known_key(key) ? "" : suggestion(name, names);
      if (is_known_key(key) || !hint.empty()) {
        notes.warn(fmt::format("{} is ignored, since no file sets {}", name, key),
                   hint.empty() ? "Remove it." : trimmed(hint));
      }
      continue;
    }
    if (sources.arguments.values.contains(key))
      fail("{} is set by both an argument and {}. Remove one.", key, name);
    if (!may_override && sources.model && sources.model->values.contains(key)) {
      fail(
          "{} is set by both {} and {}. Pass the argument override_model_config=true, or unset it.",
          key, sources.model->name, name);
    }
    sources.variables.values[key] = parse_variable(key, text, sources.merged.at(key));
  }
}

}  // namespace

Environment process_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    environment.emplace(text.substr(0, text.find('=')), text.substr(text.find('=') + 1));
  }
  return environment;
}

std::string variable_of(const std::string& key) {
  std::string name = "M_" + key;
  for (char& c : name) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return name;
}

const SettingsSource* Sources::source_of(const std::string& key) const {
  std::vector<const SettingsSource*> order = {&variables, &arguments};
  if (model) order.push_back(&*model);
  for (auto file = files.rbegin(); file != files.rend(); ++file) order.push_back(&*file);
  for (const SettingsSource* source : order) {
    if (find_value(source->values, key) != nullptr) return source;
  }
  return nullptr;
}

Sources read_sources(const ConfigRequest& request) {
  Sources sources{.release = Release(request.version), .merged = Json::object()};
  if (!request.file.empty()) sources.release.look_around(as_given(request.file));
  read_chain(request, sources);
  sources.arguments = read_arguments(request.words);
  return sources;
}

Sources gather(const ConfigRequest& request, Notes& notes) {
  Sources sources = read_sources(request);
  Json& merged = sources.merged;
  for (const SettingsSource& file : sources.files) merge(merged, file.values);
  sources.trainer = request.trainer.value_or(trainer_of(sources));

  const auto stated = [&](const char* key) {
    return member(sources.arguments.values.contains(key) ? sources.arguments.values : merged, key);
  };
  const bool may_override = request.is_lenient || is_truthy(stated("override_model_config"));
  Json name = stated("model_name");
  if (name.is_string() && contains(value_text(name), "${")) {
    Json early = merged;
    merge(early, sources.arguments.values);
    interpolate(early, request.environment);
    name = early["model_name"];
  }
  choose_model(name, request.is_lenient, sources, notes);
  if (sources.model) {
    if (!may_override) refuse_conflicts(*sources.model, sources.arguments);
    warn_of_overridden(sources, *sources.model, notes);
    for (const auto& item : sources.arguments.values.items()) {
      if (may_override) sources.model->values.erase(item.key());
    }
    merge(merged, sources.model->values);
  }
  merge(merged, sources.arguments.values);
  merged[kAxisRulesKey] = merged_rules(sources);
  merged.emplace("base_output_directory", "");
  interpolate(merged, request.environment);

  read_variables(request, may_override, sources, notes);
  if (const Json& renamed = member(sources.variables.values, "model_name");
      renamed.is_string() && renamed != name) {
    notes.warn(fmt::format("M_MODEL_NAME changes only the name: the sizes of {} are not loaded",
                           value_text(renamed)),
               fmt::format("Pass model_name={}.", value_text(renamed)));
  }
  merge(merged, sources.variables.values);
  return sources;
}

}  // namespace tensorferry
