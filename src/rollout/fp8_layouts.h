#pragma once

#include "rollout/rollout_plan.h"
#include "rollout/source.h"

namespace tensorferry {

// Stores the sampler's kernels in FP8, each before its scales. Those get a stack without members,
// and so do codes that are kept, since neither can be arranged anew.
void roll_out_as_fp8(const Model& model, const RolloutOptions& options, RolloutPlan& rollout,
                     Notes& notes);

}  // namespace tensorferry
