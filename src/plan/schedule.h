#pragma once

#include <tensorferry/plan.h>

#include <optional>

#include "base/resources.h"
#include "plan/workload.h"

namespace tensorferry {

// What a schedule may do, beside using memory and threads.
struct Latitude {
  // For a caller that holds each output until it is whole. Otherwise tasks run in the order of the
  // chunks that they read.
  bool keeps_order = false;
  // Tasks that read different sources keep their order too, which may take more scratch.
  bool keeps_whole_order = false;
  // Whether what a task reads may wait where its output will lie.
  bool borrows_output = false;
  // The disk that is free for scratch. By default, that of `scratch_folder()`.
  std::optional<int64_t> scratch_room;
};

// Never refuses: what fits neither in memory nor on disk is decoded more than once.
Schedule make_schedule(const Workload& workload, const Resources& resources,
                       const Latitude& latitude = {});

// The least budget that `make_schedule` runs so many workers in. Their workspaces get half of it.
int64_t memory_for_workers(const Schedule& schedule, int workers);

}  // namespace tensorferry
