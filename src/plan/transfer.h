#pragma once

#include <atomic>

#include "plan/executor.h"
#include "plan/plan.h"

namespace tensorferry {

// A plan cut into tiles: one task for each tile of each output.
class Transfer {
 public:
  struct Tile {
    size_t output = 0;
    Box box;
  };

  // With `beside`, tensors of the outputs' shapes, each task's last read is its tile of those.
  Transfer(Plan plan, Notes& notes, const std::vector<Tensor>& beside = {});

  const Plan& plan() const { return plan_; }
  const Workload& workload() const { return workload_; }
  Tile tile(size_t task) const;

  // Computes the task's tile, in C order.
  const std::byte* compute(TaskContext& context);
  // The outputs in which a finite value was too large for the type.
  Strings overflowed() const;

 private:
  // The share of one move in one tile.
  struct Share {
    const Move* move = nullptr;
    std::vector<Box> parts;
    Box source_box;
  };

  std::vector<Share> shares_of(const Tile& tile) const;
  View cast_view(const View& view, const Move& move, size_t output, Buffer& spare);

  Plan plan_;
  Workload workload_;
  std::vector<size_t> first_tasks_;  // For each output.
  std::vector<std::atomic<bool>> overflowed_;
};

}  // namespace tensorferry
