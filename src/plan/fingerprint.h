#pragma once

#include "plan/transfer.h"

// Whether what an earlier run wrote is what this one would write.
namespace tensorferry {

// Of the files that these paths stand for. Hosts that mount them elsewhere get the same.
std::string versions_of(const std::vector<Path>& sources);

// Of the plan and `rest`, and of this release if it computes weights. Fit for a file's name.
std::string fingerprint_of(const Transfer& transfer, const std::string& rest);

}  // namespace tensorferry
