#pragma once

#include <tensorferry/path.h>
#include <tensorferry/types.h>

#include <map>

// What a caller can say about a model, where its checkpoint does not say enough.
namespace tensorferry {

// MaxText settings as they are written on a command line: each value is YAML text.
using Overrides = std::map<std::string, std::string>;

// Reads `key=value` words. A key that no MaxText release has is an error.
Overrides parse_overrides(const Strings& words);
// The inverse, quoted for a shell.
std::string format_overrides(const Overrides& overrides);

// What the user said about the model.
struct ModelRequest {
  Overrides overrides;               // `key=value` arguments, with the model's name as model_name.
  Overrides file;                    // A MaxText .yml, which the preset overrides.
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
  // Whether weight_dtype is FP8. That keeps codes and scales, and is no type to cast to.
  bool keeps_fp8() const;
  // What was said that tensorferry reads, without the name and the layout.
  Overrides model_settings() const;
};

// The MaxText whose layout to write, for the few models on which they differ.
enum class MaxTextVersion : uint8_t { kE591f30, k0_2_7 };

// In the order of the enumeration.
const Strings& maxtext_version_names();
const std::string& name_of(MaxTextVersion version);
// `origin` is the flag or the variable that gave the text.
MaxTextVersion parse_maxtext_version(const std::string& text, const std::string& origin);

}  // namespace tensorferry
