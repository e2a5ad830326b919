#pragma once

#include "report/finding.h"

// The HTML report's pictures. Each is empty when its check has nothing to show.
namespace tensorferry {

// Layers by weights, shaded by size, with each finding's place marked.
std::string heat_map(const Report& report);

// Relative error by layer, from the forward check and from compare.
std::string error_plot(const Report& report);

}  // namespace tensorferry
