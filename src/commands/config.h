#pragma once

#include "commands/arguments.h"
#include "config/loader/resolve.h"
#include "report/finding.h"

namespace tensorferry {

struct ConfigArguments : ModelArguments {
  Given trainer;
  Given devices;
  Given maxtext_version;
  bool origins = false;  // For `show_config`.
  Given report;          // This and the next are for `check_config`.
  bool open_remote = false;
};

enum class ConfigForm : uint8_t { kYaml, kJson };

// Every setting of the run, with secrets hidden. Refuses settings that MaxText would refuse.
std::string show_config(const ConfigArguments& arguments, ConfigForm form, Notes& notes);
// Also saves the report, if a file is named for it.
Report check_config(const ConfigArguments& arguments, Notes& notes);

}  // namespace tensorferry
