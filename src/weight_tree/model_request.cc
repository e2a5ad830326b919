#include "weight_tree/model_request.h"

#include "base/error.h"
#include "config/loader/config_file.h"
#include "model/blocks/fp8_scales.h"
#include "model/family.h"
#include "storage/location.h"

namespace tensorferry {

void ModelRequest::set_base(const std::string& text) {
  takes_base_from_run = text == "run";
  base = takes_base_from_run ? Path() : model_path(text);
}

void ModelRequest::set_run_config(const std::string& text) {
  run_config = lowercase(text) == "none" ? Path() : user_path(text);
}

std::string ModelRequest::name() const {
  std::string stated = stated_text(file, overrides, "model_name");
  // In a file, `default` is only what base.yml says.
  if (!stated.empty() && (overrides.contains("model_name") || lowercase(stated) != "default"))
    return stated;
  return overrides.contains("decoder_block") ? "default" : "";
}

std::optional<DType> ModelRequest::dtype_with(std::optional<DType> given) const {
  const auto setting = overrides.find("weight_dtype");
  if (setting == overrides.end() || keeps_fp8()) return given;
  const DType dtype = parse_weight_dtype(setting->second, setting->first);
  if (given.value_or(dtype) != dtype)
    fail("--dtype {} contradicts weight_dtype={}. Give one.", name_of(*given), setting->second);
  return dtype;
}

bool ModelRequest::keeps_fp8() const {
  return overrides.contains("weight_dtype") && is_fp8_name(overrides.at("weight_dtype"));
}

bool ModelRequest::turns_off(const std::string& key) const {
  const Settings defaults;
  return overrides.contains(key) && defaults.equals(key, overrides.at(key));
}

Overrides ModelRequest::model_settings() const {
  Overrides given = overrides;
  std::erase_if(given, [](const auto& entry) {
    const std::string& key = entry.first;
    return key == "model_name" || !Settings::is_read(key) || is_one_of(key, layout_keys());
  });
  return given;
}

Settings settings_of(const Overrides& named, const Overrides& file) {
  const Preset& preset = find_preset(named.at("model_name"));
  return preset.settings(file).with(named).with({{"model_name", preset.name}});
}

Overrides tying_settings(const Settings& settings) {
  return {{"logits_via_embedding", "true"},
          {"normalize_embedding_logits", format_setting(family_of(settings).scales_embedding())}};
}

Overrides differences_from_preset(const Settings& settings) {
  const Settings preset = find_preset(settings.text("model_name")).settings();
  Overrides changed = {{"model_name", settings.text("model_name")}};
  for (const std::string& key : Settings::keys()) {
    // A pipeline's stages show in the tree, unlike the rest of the mesh.
    const bool is_of_weights =
        is_one_of(key, pipeline_keys()) || (!is_one_of(key, layout_keys()) && !is_run_key(key));
    if (is_of_weights && !preset.equals(key, settings.spelling(key))) {
      changed[key] = settings.spelling(key);
    }
  }
  return changed;
}

}  // namespace tensorferry
