#include "config/settings/model_key.h"

#include "config/settings/builtin.h"

namespace tensorferry {

Strings& ModelKey::listed() {
  static Strings names;
  return names;
}

bool is_run_key(const std::string& key) {
  const bool is_mesh_axis =
      (key.starts_with("ici_") || key.starts_with("dcn_")) && key.ends_with("_parallelism");
  return is_mesh_axis ||
         is_one_of(key,
                   {kAxisRulesKey, "override_logical_axis_rules", "custom_mesh_and_rule",
                    "num_slices", "dtype", "weight_dtype", "attention", "per_device_batch_size",
                    "max_target_length", "tokenizer_path", "num_vocab_tiling", "use_multimodal"});
}

void SettingsWriter::set(ModelKey key, const std::vector<int64_t>& numbers) {
  Strings texts;
  for (const int64_t number : numbers) texts.push_back(format_setting(number));
  set(key, "[" + join(texts, ",") + "]");
}

bool ModelSettings::is_default(ModelKey key) const {
  return settings_.equals(key.name(), Settings().spelling(key.name()));
}

}  // namespace tensorferry
