#include "model/presets.h"

#include <algorithm>
#include <mutex>

#include "base/embedded.h"
#include "base/error.h"
#include "config/settings/builtin.h"
#include "config/settings/yaml.h"
#include "model/family.h"

namespace tensorferry {
namespace {

// Names and config.json members, in order of preference. The settings are not yet filled in.
const std::vector<Preset>& published() {
  static const std::vector<Preset> models = [] {
    const std::string origin = "published.yml";
    std::vector<Preset> all;
    for (const auto& entry : parse_yaml(std::string(embedded_file(origin)), origin)) {
      const YAML::Node& fields = entry.second;
      Preset preset{entry.first.Scalar()};
      if (fields["hf"]) preset.hf = flatten_yaml(fields["hf"], origin);
      if (fields["hub"]) preset.hub = fields["hub"].Scalar();
      if (fields["example"]) preset.example = flatten_yaml(fields["example"], origin);
      if (fields["caveat"]) preset.caveat = fields["caveat"].Scalar();
      preset.is_named_only = fields["named_only"].IsDefined();
      const std::string like = fields["like"] ? fields["like"].Scalar() : "";
      for (const Preset& earlier : all) {
        if (earlier.name == like) preset.hf.insert(earlier.hf.begin(), earlier.hf.end());
      }
      all.push_back(std::move(preset));
    }
    return all;
  }();
  return models;
}

Preset read_preset(const std::string& name) {
  Preset preset{name};
  for (const Preset& model : published()) {
    if (model.name == name) preset = model;
  }
  preset.overrides = builtin_file(model_file_name(name)).value_or(Overrides{});
  if (preset.example.empty())
    preset.overrides.try_emplace("decoder_block", Settings().spelling("decoder_block"));
  // A family that is written for the release has the release's settings too.
  if (const Family* family = preset.overrides.size() > 1 ? find_family(preset.settings()) : nullptr;
      family != nullptr && family->maxtext.default_version == MaxTextVersion::k0_2_7) {
    Overrides released =
        builtin_file(model_file_name(name), MaxTextVersion::k0_2_7).value_or(Overrides{});
    released.merge(preset.overrides);
    preset.overrides = std::move(released);
  }
  return preset;
}

// People know a model by its name on the Hub.
std::string model_suggestion(const std::string& name) {
  for (const Preset& model : published()) {
    if (!model.hub.empty() && lowercase("/" + model.hub).ends_with(lowercase("/" + name)))
      return fmt::format(" Did you mean {}?", model.name);
  }
  return suggestion(name.substr(name.rfind('/') + 1), model_names());
}

}  // namespace

Settings Preset::settings(const Overrides& file) const {
  return Settings().with(example).with(file).with(overrides).with({{"model_name", name}});
}

int64_t Preset::real_vocabulary(int64_t rows) const {
  const bool padded = hf.contains("vocab_size") && std::stoll(overrides.at("vocab_size")) == rows;
  return padded ? std::stoll(hf.at("vocab_size")) : rows;
}

bool Preset::cuts_vocabulary(int64_t rows, int64_t tokens) const {
  if (overrides.empty()) return false;
  const Settings own = settings();
  const Family* family = find_family(own);
  return family != nullptr && rows == own.integer("vocab_size") && rows < tokens &&
         tokens <= rows + family->maxtext.unused_last_tokens;
}

const std::vector<Preset>& listed_presets() {
  static const std::vector<Preset> all = [] {
    std::vector<Preset> supported;
    for (const Preset& model : published()) {
      Preset preset = read_preset(model.name);
      if (find_family(preset.settings()) != nullptr) supported.push_back(std::move(preset));
    }
    return supported;
  }();
  return all;
}

const std::vector<Preset>& presets() {
  static const std::vector<Preset> all = [] {
    std::vector<Preset> chosen = listed_presets();
    std::erase_if(chosen, [](const Preset& preset) { return preset.is_named_only; });
    return chosen;
  }();
  return all;
}

const Preset& find_preset(const std::string& name) {
  static const Preset none{"default", {}, {}};
  static std::mutex mutex;
  static std::map<std::string, Preset> by_name;
  const std::lock_guard lock(mutex);
  if (by_name.contains(name)) return by_name.at(name);
  const std::string spelled = spelled_model_name(name);
  if (spelled == none.name) return none;
  if (!is_one_of(spelled, model_names())) {
    fail("the model '{}' is not supported.{} `tensorferry models` lists those that are.", name,
         model_suggestion(name));
  }
  if (!by_name.contains(spelled)) by_name[spelled] = read_preset(spelled);
  return by_name.at(spelled);
}

std::string caveat_of(const std::string& name) {
  for (const Preset& model : published()) {
    if (!model.caveat.empty() && lowercase(model.name) == lowercase(name))
      return fmt::format("{}: {}", model.name, model.caveat);
  }
  return "";
}

Strings names_of(const std::vector<const Preset*>& some) {
  Strings names;
  for (const Preset* preset : some) names.push_back(preset->name);
  return names;
}

const Strings& size_keys() {
  static const Strings keys = [] {
    Strings all = {"base_emb_dim",  "base_num_query_heads", "base_num_kv_heads",
                   "head_dim",      "base_mlp_dim",         "base_num_decoder_layers",
                   "vocab_size",    "num_experts",          "base_moe_mlp_dim",
                   "shared_experts"};
    for (const Family& family : families()) {
      for (const ModelKey key : family.maxtext.size_keys) {
        if (!is_one_of(key.name(), all)) all.emplace_back(key.name());
      }
    }
    return all;
  }();
  return keys;
}

}  // namespace tensorferry
