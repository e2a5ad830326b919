#pragma once

#include "base/notes.h"
#include "config/settings/settings.h"
#include "storage/file.h"

namespace tensorferry {

// What a MaxText command line says about a checkpoint, around the built-in preset of its model.
struct StatedSettings {
  Overrides file;       // Under the preset: a .yml and its base_configs.
  Overrides overrides;  // Over it: the model's own file on disk, arguments and M_ variables.
};

// By the resolver of `config`, except that arguments need no override_model_config. `file` may be
// empty, and MaxText's own files need not exist.
StatedSettings read_stated_settings(const Path& file, const Overrides& arguments, Notes& notes);
// Only the settings of the files.
Overrides read_config_file(const Path& file);

// A path or a name among those settings. Empty if it is unset, or any of the spellings of null.
std::string stated_text(const Overrides& file, const Overrides& overrides, const std::string& key);

// What a word of a command line is. A path may have `=` in it, and a setting may end in .yml.
bool names_config_file(const std::string& word);
bool is_setting_word(const std::string& word);

}  // namespace tensorferry
