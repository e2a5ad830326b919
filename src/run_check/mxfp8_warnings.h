#pragma once

#include "run_check/planned_run.h"

namespace tensorferry {

// Warns if the experts' GEMMs, as one device sees them, are invalid in MXFP8 or rule out V2.
void warn_of_mxfp8_sizes(const PlannedRun& run, CheckResult& result);

}  // namespace tensorferry
