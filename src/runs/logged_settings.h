#pragma once

#include <map>
#include <string>

#include "config/settings/settings.h"
#include "storage/file.h"

// From Python's spellings of a run's settings to those of a command line.
namespace tensorferry {

// The settings that are taken from a run. No secret is among them.
bool is_kept_setting(const std::string& key);

// From what `str` gave: RopeType.DEFAULT, ['silu', 'linear'], None, or a dict for `lora`.
Overrides settings_from_texts(const std::map<std::string, std::string>& texts);

// From the config.yml that `yaml.dump` wrote, with its Python tags. Refuses a file that a person
// wrote, since the model's own file would have beaten that.
Overrides settings_from_dump(const Path& file);

}  // namespace tensorferry
