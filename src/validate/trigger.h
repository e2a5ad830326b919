#pragma once

#include "validate/validate.h"

namespace tensorferry {

// The Airflow trigger document of MaxText's validation pipeline.
struct Trigger {
  std::string run_name;
  std::string checkpoint;
  std::string report_folder;
  ValidateOptions options;  // Without the path.
};

// Fills `trigger` field by field, so that the run's name is known even if a later field is wrong.
// A document pasted without its commas is accepted, with a note.
void read_trigger(const Path& file, Trigger& trigger, Notes& notes);

}  // namespace tensorferry
