#pragma once

#include "plan/schedule.h"

// How `make_schedule` turns the tasks that share staged sources into jobs.
namespace tensorferry {

// Tasks that are linked by the sources that cannot be read directly.
struct TaskGroup {
  std::vector<size_t> sources;  // In rising order.
  std::vector<size_t> tasks;
};

struct Scheduling {
  const Workload& workload;
  const Latitude& latitude;
  int64_t job_memory;  // What one job may hold.
  Schedule& schedule;
};

// A job whose tasks may run in any order.
Job job_of(const std::vector<size_t>& sources, const std::vector<size_t>& tasks);

// Adds a job for each band of windows. False if the group is not stacked for that, or its decoders
// do not fit.
bool add_window_jobs(const Scheduling& scheduling, const TaskGroup& group);

// Adds a job for each round, on the memory route if that decodes little more, or else in two
// passes.
void add_round_jobs(const Scheduling& scheduling, TaskGroup group);

}  // namespace tensorferry
