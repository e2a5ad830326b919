#pragma once

#include "plan/plan.h"

// Whether what an earlier run wrote is what this one would write.
namespace tensorferry {

// Of the files that these paths stand for. Hosts that mount them elsewhere get the same.
std::string versions_of(const std::vector<Path>& sources);

// Of the plan, this release, and `rest`. Fit for a file's name.
std::string fingerprint_of(const Plan& plan, const std::string& rest);

}  // namespace tensorferry
