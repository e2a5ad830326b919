#pragma once

#include <atomic>

#include "base/error.h"
#include "plan/executor.h"
#include "plan/plan.h"

namespace tensorferry {

// An output that must be finite is not.
class NonFiniteError : public InputError {
 public:
  using InputError::InputError;
};

// A plan cut into tiles: one task for each tile of each output, or of all the results of one
// computation.
class Transfer {
 public:
  // A part of a source that has an output's shape.
  struct Region {
    size_t source = 0;
    Shape origin;
  };

  struct Result {
    Tile tile;
    std::byte* data = nullptr;  // In C order.
  };

  // With a region `beside` each output, a task's last read is its tile of that region.
  Transfer(Plan plan, Notes& notes, const std::vector<Region>& beside = {});

  const Plan& plan() const { return plan_; }
  const Workload& workload() const { return workload_; }
  // Its first, if it has several.
  Tile tile(size_t task) const;
  // Every tile of the task, with no place yet.
  std::vector<Result> results_of(size_t task) const;
  size_t count_tiles() const { return first_tiles_.back(); }
  // The tasks of the outputs before this one.
  size_t tasks_before(size_t output) const { return first_tasks_.at(output); }
  // Leaves the other tasks out, and has sources checked against their digests.
  void keep_only(const std::vector<bool>& is_wanted) { workload_.keep_only(is_wanted); }

  // Computes the task's results at their places. Those that have none get one in the workspace.
  void compute(TaskContext& context, std::span<Result> results);
  // The same, for a task with one result.
  const std::byte* compute(TaskContext& context);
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
  // The next block that the task reads, in the type `to`.
  View read_block(TaskContext& context, size_t& read, const Move& move, size_t output, DType to);
  // Puts the tile together from its moves. Without a `place`, it is valid until the next read.
  const std::byte* assemble(TaskContext& context, const Tile& target, DType dtype,
                            std::byte* place);
  [[noreturn]] void refuse_non_finite(size_t task) const;

  Plan plan_;
  Workload workload_;
  // For each output, and the end.
  std::vector<size_t> first_tasks_ = {0};
  std::vector<size_t> first_tiles_ = {0};
  // The moves that reach each task's tile, task after task, and where each task's begin.
  std::vector<const Move*> task_moves_;
  std::vector<size_t> first_moves_ = {0};
  std::vector<std::atomic<bool>> overflowed_;
};

// Of the outputs that `Transfer::overflowed` names.
void warn_of_overflow(const Strings& outputs, Notes& notes);

}  // namespace tensorferry
