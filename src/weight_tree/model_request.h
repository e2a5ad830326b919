#pragma once

#include <optional>

#include "base/dtype.h"
#include "model/presets.h"
#include "storage/file.h"

namespace tensorferry {

// What the user said about the model.
struct ModelRequest {
  Overrides overrides;               // `key=value` arguments, with the model's name as model_name.
  Overrides file;                    // A MaxText .yml, which the preset beats.
  Path config_file;                  // That file.
  Path base;                         // The model that this one was trained from.
  bool takes_base_from_run = false;  // `--base run`: the run's load_parameters_path must be there.
  std::optional<int64_t> step;       // Of a run. By default, the latest finished one.
  // The run's settings, in place of those beside the checkpoint. An empty path says to use none.
  std::optional<Path> run_config;
  // Whether the settings are all that MaxText will be given, as a trigger's are.
  bool is_complete = false;

  // --base and --run-config, from what the user typed.
  void set_base(const std::string& text);
  void set_run_config(const std::string& text);

  bool has_base() const { return !base.empty() || takes_base_from_run; }
  std::string name() const;
  // Whether a switch or a count that is off by default is stated to be off.
  bool turns_off(const std::string& key) const;
  // `weight_dtype` is MaxText's way to say --dtype. Refuses two that differ.
  std::optional<DType> dtype_with(std::optional<DType> given) const;
  // What was said that tensorferry reads, without the name and the layout.
  Overrides model_settings() const;
};

// The preset that `named` names, between a user's .yml and the overrides in `named`.
Settings settings_of(const Overrides& named, const Overrides& file = {});

// Settings of one run, which say nothing about the weights and are not recorded with them.
bool is_run_key(const std::string& key);

// What makes MaxText tie the head as transformers does for this family.
Overrides tying_settings(const Settings& settings);

// model_name and the settings that differ from its preset.
Overrides differences_from_preset(const Settings& settings);

}  // namespace tensorferry
