#pragma once

#include <functional>

#include "convert/options.h"

namespace tensorferry {

using PlanOutput = std::function<Output(const ConvertOptions&, Notes&)>;

// The output of the run's last step, with each float the mean of that many steps'. Every step is
// planned as if it were converted alone, so LoRA factors are merged before they are averaged.
Output averaged_output(const ConvertOptions& options, int64_t count, const PlanOutput& plan_output,
                       Notes& notes);

}  // namespace tensorferry
