#pragma once

#include "identify/identify.h"
#include "model/version_layout.h"

// Which MaxText a checkpoint is written for, where versions lay a family out differently.
namespace tensorferry {

struct VersionEvidence {
  MaxTextVersion version = MaxTextVersion::k0_2_7;
  std::string source;  // For people: what showed it.
};

// --maxtext-version, or else TENSORFERRY_MAXTEXT_VERSION.
std::optional<VersionEvidence> stated_version(std::optional<MaxTextVersion> flag);

// A MaxText source's own layout, or else the run that saved it.
std::optional<VersionEvidence> version_of_source(const Identity& source);

// The base.yml that a config file is or leads to, or else the `maxtext` that is installed.
std::optional<VersionEvidence> version_in_use(const Path& config_file);

}  // namespace tensorferry
