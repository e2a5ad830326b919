#pragma once

#include "base/resources.h"
#include "report/finding.h"
#include "rollout/rollout_plan.h"

namespace tensorferry {

// Compares a sampler's tensors, bit for bit, with what the plan would write, and names the mistakes
// that layouts are known for. Gives a "shapes" and a "compare" result.
std::vector<CheckResult> check_rollout(const RolloutPlan& rollout, const Checkpoint& sampler,
                                       const Resources& resources, Notes& notes);

}  // namespace tensorferry
