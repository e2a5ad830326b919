#pragma once

#include <optional>

#include "config/hf_config.h"
#include "config/settings/settings.h"
#include "model_files/companion_files.h"

namespace tensorferry {

// What an import stores in the tree's `tensorferry` folder, so that an export needs no flags.
struct Record {
  Overrides settings;       // model_name and its overrides. The layout is not recorded: it shows.
  Path files;               // The folder with the source's config.json and tokenizer files.
  Strings assumed;          // The settings that nothing vouched for when it was written.
  bool is_trained = false;  // Whether a run has changed the weights since that config.json.

  std::optional<HfConfig> config() const;
};

std::optional<Record> read_record(const Path& tree);
// `files` are copied, in place of the record's own folder. `config`, if there is one, is the text
// of a config.json that is not among them.
void write_record(const Path& tree, const Record& record, const FileSet& files,
                  const std::string& config = "");

}  // namespace tensorferry
