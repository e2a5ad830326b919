#pragma once

#include "config/loader/sources.h"
#include "identify/identify.h"
#include "model/version_layout.h"

// Which MaxText a checkpoint is written for, or a run is checked against.
namespace tensorferry {

// --maxtext-version, or else TENSORFERRY_MAXTEXT_VERSION.
std::optional<VersionEvidence> stated_version(std::optional<MaxTextVersion> flag);

// A MaxText source's own layout, or else the run that saved it.
std::optional<VersionEvidence> version_of_source(const Identity& source);

// The base.yml that a config file is or leads to, or else the `maxtext` that is installed.
std::optional<VersionEvidence> version_in_use(const Path& config_file);

// For a run's settings: the flag, or else a model or key that only the release has, or else the
// same as above. Says what it went by.
std::optional<VersionEvidence> version_of_run(std::optional<MaxTextVersion> flag,
                                              const ConfigRequest& request, Notes& notes);

}  // namespace tensorferry
