#pragma once

#include <functional>

#include "plan/job_run.h"
#include "plan/schedule.h"

namespace tensorferry {

// What a running task is given. Its reads must be taken in order, each once.
struct TaskContext {
  size_t task;
  int worker;
  Workspace& workspace;
  std::function<View(size_t read)> read;
};

// Runs every task once, on all workers, and stops at the first error.
void execute(const Workload& workload, const Schedule& schedule, const Outlet& outlet,
             const ProgressCallback& progress, const std::function<void(TaskContext&)>& run);

}  // namespace tensorferry
