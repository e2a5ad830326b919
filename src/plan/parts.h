#pragma once

#include "plan/schedule.h"

namespace tensorferry {

// The part of each task. Parts have about the same bytes, and tasks that need the same chunk
// decoded stay together, but for where one part ends and the next begins. The result does not
// depend on a host's memory or threads.
std::vector<int64_t> split_into_parts(const Workload& workload, int64_t parts);

}  // namespace tensorferry
