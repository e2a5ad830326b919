#pragma once

#include <string>
#include <vector>

#include "config/settings/settings.h"

namespace tensorferry {

// One of MaxText's `model_name`s.
struct Preset {
  std::string name;
  Overrides overrides;
  Overrides hf;     // Members of the published config.json, as JSON text.
  std::string hub;  // The Hub model that MaxText pairs it with, if any.
  Overrides
      example;  // For a name that has no preset, the settings that MaxText's example gives it.
  std::string caveat;  // How MaxText fails to build the model that the name promises, if it does.
  bool is_named_only = false;  // It is never chosen for a checkpoint or an import.

  // MaxText's defaults, then `example`, then `file` (a user's .yml), then the preset.
  Settings settings(const Overrides& file = {}) const;
  // The tokens among `rows` of the embedding: fewer, if these are the preset's padded rows.
  int64_t real_vocabulary(int64_t rows) const;
  // Whether these are the preset's own rows, which end before the published model's last, unused
  // ids.
  bool cuts_vocabulary(int64_t rows, int64_t tokens) const;
};

// The models of data/published.yml that have a family, in order of preference.
const std::vector<Preset>& listed_presets();
// Of those, the ones that can be chosen without being named.
const std::vector<Preset>& presets();
// Any of MaxText's models, in any letter case. "default" is MaxText's model without a preset.
const Preset& find_preset(const std::string& name);

// Of the model that this names, in any letter case. Empty if it has none, or there is no such
// model.
std::string caveat_of(const std::string& name);

Strings names_of(const std::vector<const Preset*>& some);

// The settings that show in the shapes of a model.
const Strings& size_keys();

}  // namespace tensorferry
