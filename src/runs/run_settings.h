#pragma once

// MaxText saves every setting of a run beside its checkpoints, in TensorBoard's event files and
// sometimes in config.yml. This folder finds and reads the settings under which a step was saved.

#include <optional>

#include "base/notes.h"
#include "config/settings/settings.h"
#include "storage/file.h"

namespace tensorferry {

struct RunSettings {
  Path file;
  Overrides values;   // Defaults are logged like any other value.
  std::string doubt;  // Why the step may have been saved under other settings, if it may.

  // Empty if the setting is absent or null.
  std::string text(const std::string& key) const;
};

// For the Orbax tree at `tree`. Files that cannot be used are passed over with a note. If
// that leaves only damaged ones, the result has a doubt and no values.
std::optional<RunSettings> find_run_settings(const Path& tree, Notes& notes);

// From a file that the user named, or from the folder of a run.
RunSettings read_run_settings(const Path& path, const Path& tree, Notes& notes);

}  // namespace tensorferry
