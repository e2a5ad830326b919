#pragma once

#include <optional>

#include "config/hf_config.h"
#include "config/settings.h"
#include "models/companion_files.h"

namespace tensorferry {

// What an import stores in the tree's `tensorferry` folder, so that an export needs no flags.
struct Record {
  Overrides settings;  // model_name and its overrides. The layout is not recorded: it shows.
  Path files;          // The folder with the source's config.json and tokenizer files.

  std::optional<HfConfig> config() const;
};

std::optional<Record> read_record(const Path& tree);
void write_record(const Path& tree, const Overrides& settings, const FileSet& files);

}  // namespace tensorferry
