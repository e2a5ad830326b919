#pragma once

#include "plan/plan.h"
#include "plan/schedule.h"

// A plan costs memory and time for each tile, and a sparse file or a zarr shape can claim any
// number of those for nothing. These refuse what no real checkpoint comes near.
namespace tensorferry {

constexpr int64_t kTiB = kKiB * kGiB;
// The largest model has 10 TiB in float32.
constexpr int64_t kMaxPlanBytes = 16 * kTiB;

// Once the workload has the plan's sources, and before it has tasks.
void require_plannable_size(const Plan& plan, const Workload& workload);

// Once it has its reads.
void require_few_absent_reads(const Workload& workload);

}  // namespace tensorferry
