#pragma once

#include "config/settings/maxtext_version.h"
#include "identify/identify.h"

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

// Whether this model's tree is another in each version.
bool depends_on_version(const Model& model);
// Of a model whose tree is.
MaxTextVersion version_of_layout(const Model& model);
void lay_out_for(MaxTextVersion version, Model& model);

}  // namespace tensorferry
