#include "config/loader/resolve.h"

#include <cmath>

#include "config/settings/builtin.h"
#include "config/settings/value.h"

namespace tensorferry {
namespace {

Strings keys_of(const Schema& schema) {
  Strings keys;
  for (const auto& [key, field] : schema) keys.push_back(key);
  return keys;
}

std::string origin_of(const Sources& sources, const std::string& key) {
  const SettingsSource* setter = sources.source_of(key);
  if (setter == nullptr) return "default";
  return setter == &sources.variables ? variable_of(key) : setter->name;
}

// Another built-in version that has the key, and that takes the value if one is given.
std::optional<std::string> version_that_takes(const Sources& sources, const std::string& key,
                                              const Json* value = nullptr) {
  if (!sources.release.folder().empty()) return std::nullopt;
  for (const std::string& name : maxtext_version_names()) {
    const Schema schema = builtin_schema(sources.trainer, parse_maxtext_version(name, ""));
    if (schema.contains(key) && (value == nullptr || coerce(*value, schema.at(key).type)))
      return name;
  }
  return std::nullopt;
}

[[noreturn]] void refuse_key(const std::string& key, const Sources& sources, const Schema& schema) {
  const std::string where = origin_of(sources, key);
  for (const auto& [known, field] : schema) {
    if (known.ends_with("." + key))
      fail("{}: '{}' is not a MaxText setting. Did you mean {}?", where, key, known);
  }
  const bool is_rl = sources.trainer == Trainer::kRl;
  if (sources.release.schema(is_rl ? Trainer::kPretrain : Trainer::kRl).contains(key)) {
    fail("{}: '{}' is not a setting of the {} trainer. Remove it, or pass --trainer {}.", where,
         key, name_of(sources.trainer), is_rl ? "sft" : "rl");
  }
  if (const std::optional<std::string> other = version_that_takes(sources, key)) {
    fail("{}: '{}' is not a setting of MaxText {}. Remove it, or pass --maxtext-version {}.", where,
         key, name_of(sources.release.version()), *other);
  }
  if (!contains(key, ".") && is_known_key(key)) {
    fail(
        "{}: '{}' is a setting of another MaxText version than {}.{} Remove it, or name a config "
        "file inside the MaxText that you run.",
        where, key,
        sources.release.folder().empty() ? name_of(sources.release.version())
                                         : sources.release.folder().string(),
        suggestion(key, keys_of(schema)));
  }
  fail("{}: '{}' is not a MaxText setting.{} Correct or remove it.", where, key,
       suggestion(key, keys_of(schema)));
}

// What MaxText does to a value before pydantic sees it.
Json prepare(const std::string& key, Json value) {
  static const Strings may_be_empty = {"hf_train_files", "hf_eval_files", "hf_access_token",
                                       "hf_name",        "hf_data_dir",   "hf_eval_split",
                                       "tokenizer_path"};
  static const Strings never_null = {"run_name", "dump_hlo_local_module_name",
                                     "dump_hlo_module_name"};
  static const Strings lists = {"train_data_columns", "eval_data_columns",
                                "trainable_parameters_mask", "adamw_mask"};
  if (value.is_string() && lowercase(value_text(value)) == "none") value = nullptr;
  if (value.is_null()) return is_one_of(key, never_null) ? Json("") : value;
  if (key == "data_sharding" && value.is_array() && !value.empty() && value[0].is_string())
    return Json::array({value});
  if (!value.is_string()) return value;
  const std::string text = value;
  if (text.empty() && is_one_of(key, may_be_empty)) return nullptr;
  if (key == "constant_bound_config")
    return coerce(parse_value("[" + text + "]", key), "list[float]").value_or(value);
  if (!is_one_of(key, lists)) return value;
  const bool is_list = text.starts_with("['") || text.starts_with("[\"") || text == "[]";
  return is_list ? parse_value(text, key) : Json::array({text});
}

[[noreturn]] void refuse_value(const std::string& key, const Json& value, const std::string& type,
                               const std::string& where, const Sources& sources) {
  if (const std::optional<std::string> other = version_that_takes(sources, key, &value)) {
    fail("{}: MaxText {} has no {}={}. Change it, or pass --maxtext-version {}.", where,
         name_of(sources.release.version()), key, spell(value), *other);
  }
  // The name of a later model selects its release, so any of them may have been meant.
  const Strings choices =
      key == "model_name" && sources.release.folder().empty() ? model_names() : choices_of(type);
  const std::string hint = value.is_string() ? suggestion(value_text(value), choices) : "";
  if (key == "model_name") {
    fail("{}: MaxText has no model '{}'.{} Correct the name.", where, value_text(value), hint);
  }
  const bool wants_quotes = coerce("", type) && (value.is_number() || value.is_boolean());
  fail("{}: {}={} must be {}.{}{}", where, key, is_secret(key) ? "(hidden)" : spell(value),
       describe_type(type), hint, wants_quotes ? " Put it in quotes that the shell keeps." : "");
}

// The members of sections become keys of their own.
std::map<std::string, Json> stated_values(const Sources& sources, const Schema& schema,
                                          Notes& notes) {
  std::map<std::string, Json> stated;
  for (const auto& item : sources.merged.items()) {
    const std::string& key = item.key();
    if (!schema.contains(key) || contains(key, ".")) refuse_key(key, sources, schema);
    if (schema.at(key).type != "section" || !item.value().is_object()) {
      stated[key] = prepare(key, item.value());
      continue;
    }
    for (const auto& inner : item.value().items()) {
      const std::string path = key + "." + inner.key();
      if (schema.contains(path)) {
        stated[path] = inner.value();
      } else if (key == "lora") {  // The one section that MaxText is strict about.
        refuse_key(path, sources, schema);
      } else {
        const std::string hint = trimmed(suggestion(path, keys_of(schema)));
        notes.warn(fmt::format("{}: MaxText ignores {}, which is no setting",
                               origin_of(sources, path), path),
                   hint.empty() ? "Remove it." : hint);
      }
    }
  }
  return stated;
}

void take_values(const Sources& sources, Config& config, Notes& notes) {
  const Schema schema = sources.release.schema(sources.trainer);
  const std::map<std::string, Json> stated = stated_values(sources, schema, notes);
  for (const auto& [key, field] : schema) {
    // Under RL a flat key also sets, and overrides, the member of that name in a section.
    const std::string flat = key.substr(key.find('.') + 1);
    const std::string& source =
        config.trainer == Trainer::kRl && stated.contains(flat) ? flat : key;
    if (!stated.contains(source)) {
      if (field.type == "section") continue;
      config.values.set(key, parse_value(field.fallback, key));
      config.origins[key] = "default";
      continue;
    }
    const std::string& origin = config.origins[key] = origin_of(sources, source);
    const SettingsSource* setter = sources.source_of(source);
    const bool is_maxtexts = setter == nullptr || setter->is_maxtexts;
    std::optional<Json> value = coerce(stated.at(source), field.type);
    // A later version may convert values in code that we do not read: its own files are right, and
    // a choice of `none` is given back to it.
    if (!value && (!sources.release.folder().empty() ||
                   sources.release.is_at_least(MaxTextVersion::k0_2_7))) {
      if (is_maxtexts) value = stated.at(source);
      if (stated.at(source).is_null() && coerce("none", field.type) && contains(field.type, "{"))
        value = "none";
    }
    if (!value) refuse_value(key, stated.at(source), field.type, origin, sources);
    config.values.set(key, *std::move(value));
    if (!is_maxtexts) config.chosen.insert(key);
  }
}

Overrides table_of(const Release& release, const std::string& name) {
  return builtin_file(name, release.version()).value_or(Overrides{});
}

// Paths that MaxText fills in before it checks anything.
void infer_paths(const ConfigRequest& request, const Sources& sources, Config& config) {
  if (!is_truthy(config["base_output_directory"]))
    config.derive("base_output_directory", std::filesystem::absolute("maxtext_output").string());
  for (const auto& [key, variable] :
       {std::pair("hf_access_token", "HF_TOKEN"), std::pair("run_name", "JOBSET_NAME")}) {
    if (is_truthy(config[key]) || !request.environment.contains(variable)) continue;
    config.derive(key, request.environment.at(variable));
    config.origins[key] = variable;
  }
  if (!config["tokenizer_path"].is_null()) return;
  const Overrides tokenizers = table_of(sources.release, "tokenizers");
  const bool is_stated = sources.merged.contains("tokenizer_path");
  auto found = tokenizers.find(value_text(config["model_name"]));
  if (found == tokenizers.end() && is_stated) found = tokenizers.find("default");
  if (found == tokenizers.end() || (!is_stated && config.trainer != Trainer::kRl)) return;
  config.derive("tokenizer_path", parse_value(found->second, "tokenizers"));
  const bool is_named =
      sources.release.is_at_least(MaxTextVersion::k0_2_7) && found->first != "default";
  if (!is_stated || is_named) config.derive("tokenizer_type", "huggingface");
}

std::optional<int64_t> compiled_devices(const Config& config) {
  if (is_truthy(config["internal_compile"]) && config.integer("internal_compile_num_devices") > 0)
    return config.integer("internal_compile_num_devices");
  if (!is_truthy(config["compile_topology"])) return std::nullopt;
  const Overrides topologies = table_of(config.release, "topologies");
  const auto found = topologies.find(value_text(config["compile_topology"]));
  if (found == topologies.end()) {
    fail("{} is no topology that tensorferry knows. Correct it, or pass --devices.",
         config.show("compile_topology"));
  }
  if (config.integer("compile_topology_num_slices") < 1)
    fail("compile_topology needs compile_topology_num_slices. Set it to 1 or more.");
  return std::stoll(found->second) * config.integer("compile_topology_num_slices");
}

}  // namespace

double Config::number(const std::string& key) const {
  return (*this)[key].is_number() ? (*this)[key].get<double>() : 0;
}

int64_t Config::integer(const std::string& key) const {
  // No real size comes near, and products of two stay far from overflow.
  if (!(std::abs(number(key)) <= 0x1p31)) fail("{} must be below 2^31.", show(key));
  return static_cast<int64_t>(number(key));
}

std::string Config::show(const std::string& key) const {
  return key + "=" + (is_secret(key) && is_truthy((*this)[key]) ? "(hidden)" : spell((*this)[key]));
}

Settings Config::settings() const {
  return values.with({{"override_logical_axis_rules", "true"}, {"custom_mesh_and_rule", ""}});
}

void Config::derive(const std::string& key, Json value) {
  if (!values.contains(key) || values[key] == value) return;
  values.set(key, std::move(value));
  origins[key] = "derived";
}

Config resolve(const ConfigRequest& request, std::optional<int64_t> devices, Notes& notes) {
  Sources sources = gather(request, notes);
  sources.release.read_declarations(notes);
  Config config{.trainer = sources.trainer};
  take_values(sources, config, notes);
  if (!sources.files[0].is_maxtexts && !sources.files[0].values.contains("mesh_axes") &&
      config.trainer != Trainer::kRl) {
    notes.warn(
        fmt::format(
            "{} has no base_config, so nothing comes from base.yml, not even logical_axis_rules",
            sources.files[0].name),
        "Add `base_config: base.yml`.");
  }
  infer_paths(request, sources, config);
  config.release = std::move(sources.release);
  config.devices = devices ? devices : compiled_devices(config);

  const Settings given = config.values;
  derive_values(config);
  for (const char* key : {"emb_dim", "num_query_heads", "num_kv_heads", "mlp_dim", "moe_mlp_dim",
                          "num_decoder_layers"}) {
    if (!config.chosen.contains(key) || given[key].is_null() || given[key] == config[key]) continue;
    notes.warn(fmt::format("{0}={1} is ignored, because MaxText computes {0}={2} from base_{0}",
                           key, spell(given[key]), spell(config[key])),
               fmt::format("Set base_{} instead.", key));
  }
  return config;
}

}  // namespace tensorferry
