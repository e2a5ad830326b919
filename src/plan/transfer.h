#pragma once

#include <atomic>

#include "plan/executor.h"
#include "plan/plan.h"

namespace tensorferry {

// A plan cut into tiles: one task for each tile of each output.
class Transfer {
 public:
  // A part of a source that has an output's shape.
  struct Region {
    size_t source = 0;
    Shape origin;
  };

  // With a region `beside` each output, a task's last read is its tile of that region.
  Transfer(Plan plan, Notes& notes, const std::vector<Region>& beside = {});

  const Plan& plan() const { return plan_; }
  const Workload& workload() const { return workload_; }
  Tile tile(size_t task) const;
  // Leaves the other tasks out, and has sources checked against their digests.
  void keep_only(const std::vector<bool>& is_wanted) { workload_.keep_only(is_wanted); }

  // Computes the task's tile, in C order: at `place`, or else in the workspace.
  const std::byte* compute(TaskContext& context, std::byte* place = nullptr);
  // The outputs in which a finite value was too large for the type.
  Strings overflowed() const;

 private:
  // The share of one move in one tile.
  struct Share {
    const Move* move = nullptr;
    std::vector<Box> parts;
  };

  std::vector<Share> shares_of(size_t task, const Box& tile) const;
  // How many steps the move's block is read from.
  size_t steps_of(const Move& move) const;
  // The next block that the task reads, in the output's type.
  View read_block(TaskContext& context, size_t& read, const Move& move, size_t output);

  Plan plan_;
  Workload workload_;
  std::vector<size_t> first_tasks_;  // For each output.
  // The moves that reach each task's tile, task after task, and where each task's begin.
  std::vector<const Move*> task_moves_;
  std::vector<size_t> first_moves_ = {0};
  std::vector<std::atomic<bool>> overflowed_;
};

// Of the outputs that `Transfer::overflowed` names.
void warn_of_overflow(const Strings& outputs, Notes& notes);

}  // namespace tensorferry
