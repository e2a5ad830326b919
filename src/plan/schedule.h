#pragma once

#include <vector>

#include "base/resources.h"
#include "plan/feed.h"

namespace tensorferry {

struct Read {
  size_t source = 0;
  size_t request = 0;
};

// A unit of work for one thread: some reads, and what is done with them.
struct Task {
  std::vector<Read> reads;
  int64_t bytes = 0;  // What it adds to the progress.
  bool is_left_out = false;
};

// Tasks and the boxes they read, to be collected before anything runs.
struct Workload {
  std::vector<Demand> demands;  // For each source.
  std::vector<Task> tasks;

  // Checks that the tensors are whole. They are numbered as sources in this order.
  void add_sources(const std::vector<Tensor>& tensors, Notes& notes);
  // Adds a read to the last task. `box` is in the tensor's own axes.
  void add_read(size_t source, const Box& box);
  void keep_only(const std::vector<bool>& is_wanted);
};

// What a job on the window route decodes in turn, and where the runs that read it end.
struct Window {
  int64_t number = 0;
  size_t end_run = 0;
};

// Tasks that share staged sources, whose memory is held from the first task to the last.
struct Job {
  std::vector<size_t> sources;
  std::vector<std::vector<size_t>> runs;  // A run's tasks go to one thread, in order.
  int64_t memory = 0;
  int64_t scratch = 0;
  int64_t longest_step = 0;  // Bytes that one thread must decode alone.
  Grid window_grid;
  std::vector<Window> windows;
};

// How a workload will run within a memory budget.
struct Schedule {
  int workers = 1;
  int most_spills = 1;  // Jobs in flight that use scratch.
  int64_t read_ahead_bytes = 0;
  int64_t write_buffer_bytes = 0;
  int64_t workspace_bytes = 0;  // For each worker.
  int64_t staging_budget = 0;   // Shared by the jobs in flight.
  std::vector<Route> routes;    // For each source.
  std::vector<int64_t> slab_bytes;
  std::vector<Job> jobs;

  int64_t peak_memory() const;
  int64_t peak_scratch() const;
};

// Windows work on many outputs at once, which does not suit a caller that holds each until it is
// whole.
Schedule make_schedule(const Workload& workload, const Resources& resources,
                       bool allows_windows = true);

}  // namespace tensorferry
