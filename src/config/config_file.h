#pragma once

#include "base/notes.h"
#include "config/settings.h"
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

}  // namespace tensorferry
