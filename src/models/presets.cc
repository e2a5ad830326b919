#include "models/presets.h"

#include "base/embedded.h"
#include "base/error.h"
#include "config/yaml.h"

namespace tensorferry {
namespace {

std::vector<Preset> read_presets() {
  const std::string origin = "presets.yml";
  std::vector<Preset> all;
  for (const auto& entry : parse_yaml(std::string(embedded_file(origin)), origin)) {
    const YAML::Node& fields = entry.second;
    Preset preset;
    for (const Preset& earlier : all) {
      if (fields["like"] && earlier.name == fields["like"].Scalar()) preset = earlier;
    }
    preset.name = entry.first.Scalar();
    for (size_t i = 0; fields["sizes"] && i < size_keys().size(); ++i) {
      preset.overrides[size_keys()[i]] = fields["sizes"][i].Scalar();
    }
    for (const auto& [key, value] : flatten_yaml(fields, origin)) {
      if (key.starts_with("hf.")) {
        preset.hf[key.substr(3)] = value;
      } else if (key != "like" && key != "sizes") {
        preset.overrides[key] = value;
      }
    }
    all.push_back(std::move(preset));
  }
  return all;
}

}  // namespace

Settings Preset::settings(const Overrides& file) const {
  return Settings().with(file).with(overrides).with({{"model_name", name}});
}

int64_t Preset::real_vocabulary(int64_t rows) const {
  const bool padded = hf.contains("vocab_size") && std::stoll(overrides.at("vocab_size")) == rows;
  return padded ? std::stoll(hf.at("vocab_size")) : rows;
}

bool Preset::cuts_vocabulary(int64_t rows, int64_t tokens) const {
  // Gemma 3's last 64 ids are the image token and padding.
  return name.starts_with("gemma3") && rows == settings().integer("vocab_size") && rows < tokens &&
         tokens <= rows + 64;
}

const std::vector<Preset>& presets() {
  static const std::vector<Preset> all = read_presets();
  return all;
}

const Preset& find_preset(const std::string& name) {
  static const Preset none{"default", {}, {}};
  if (name == none.name) return none;
  Strings names;
  for (const Preset& preset : presets()) {
    if (lowercase(preset.name) == lowercase(name)) return preset;
    names.push_back(preset.name);
  }
  fail("the model '{}' is not supported.{} `tensorferry models` lists those that are.", name,
       suggestion(name, names));
}

Strings names_of(const std::vector<const Preset*>& some) {
  Strings names;
  for (const Preset* preset : some) names.push_back(preset->name);
  return names;
}

const Strings& size_keys() {
  static const Strings keys = {"base_emb_dim", "base_num_query_heads", "base_num_kv_heads",
                               "head_dim",     "base_mlp_dim",         "base_num_decoder_layers",
                               "vocab_size"};
  return keys;
}

}  // namespace tensorferry
