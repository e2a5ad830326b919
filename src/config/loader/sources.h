#pragma once

#include "base/notes.h"
#include "config/loader/release.h"

namespace tensorferry {

// What a MaxText command line and its environment say.
struct ConfigRequest {
  Path file;                       // Without one, the trainer's own.
  std::optional<Trainer> trainer;  // By default, the one that the file is for.
  Strings words;
  Environment environment;
  // For a checkpoint rather than a run: arguments may differ from the model file, and a base.yml
  // one folder up is found.
  bool is_lenient = false;
  std::optional<VersionEvidence> version;  // Without it, the oldest.
};

Environment process_environment();

// Every source of settings, merged in MaxText's order but not yet checked against the schema.
struct Sources {
  Release release;
  Trainer trainer = Trainer::kPretrain;
  std::vector<SettingsSource> files;  // The config file last, after its base_configs.
  std::optional<SettingsSource> model;
  SettingsSource arguments;
  SettingsSource variables;  // The M_ variables that count.
  Json merged;

  // The last source to set the key. Null if none does.
  const SettingsSource* source_of(const std::string& key) const;
};

// Only the files and the arguments, as they were written. Nothing is merged or refused yet.
Sources read_sources(const ConfigRequest& request);

// Refuses what MaxText calls a conflict, and warns of what it silently drops.
Sources gather(const ConfigRequest& request, Notes& notes);

// M_ and the key in capitals.
std::string variable_of(const std::string& key);

}  // namespace tensorferry
