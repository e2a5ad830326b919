#pragma once

#include <vector>

#include "plan/demand.h"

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
  int64_t input_bytes = 0;  // Of its computation, if it has one.
};

// Tasks and the boxes they read, to be collected before anything runs.
struct Workload {
  std::vector<Demand> demands;  // For each source.
  std::vector<Task> tasks;
  int64_t averaged_steps = 1;  // Each box is read from this many sources, and summed.

  // Checks that the tensors are whole. They are numbered as sources in this order.
  void add_sources(const std::vector<Tensor>& tensors, Notes& notes);
  // Adds a read to the last task. `box` is in the tensor's own axes.
  void add_read(size_t source, const Box& box);
  void keep_only(const std::vector<bool>& is_wanted);

  const Box& box_of(const Read& read) const { return demands[read.source].requests[read.request]; }
  int64_t task_bytes() const;
  bool reads_remotely() const;
};

}  // namespace tensorferry
