#pragma once

#include <exception>

#include "commands/arguments.h"
#include "validate/trigger.h"

namespace tensorferry {

// The file that --report names, or an empty path. It is checked before the run, so that a wrong
// name does not cost it. `inputs` must not be overwritten.
Path report_path(const Given& report, const std::vector<Given>& inputs);

// Puts the error in the report and saves that, since an earlier run's report must not pass for this
// one's.
void report_error(const std::exception& error, Report& report, const Path& file, Notes& notes);

// Leaves the report where MaxText's pipeline looks for it, or else in reports/. Returns the error
// of an upload that failed.
std::string leave_trigger_report(const Trigger& trigger, Report report, Notes& notes);

}  // namespace tensorferry
