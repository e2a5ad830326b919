#pragma once

#include <tensorferry/plan.h>

#include <array>
#include <deque>
#include <memory>
#include <optional>

#include "base/buffer.h"

namespace tensorferry {

// Lets jobs start while those in flight keep to the schedule's memory, scratch and open files.
// Not safe to call from two threads at once.
class JobBudget {
 public:
  explicit JobBudget(const Schedule& schedule);

  // The next job, if there is room for it.
  std::optional<size_t> start_job();
  // For the job that has just started. New pages cost more than filling them, so it gets an earlier
  // job's where it can.
  std::unique_ptr<Buffer> take_memory(size_t job);
  void end_job(size_t job, std::unique_ptr<Buffer> memory);
  bool is_done() const { return in_flight_ == 0 && waiting_[0].empty() && waiting_[1].empty(); }

 private:
  void count(const Job& job, int sign);

  const Schedule& schedule_;
  int64_t most_scratch_;
  // Those without scratch and those with it, so that a job that waits for disk holds up no other.
  std::array<std::deque<size_t>, 2> waiting_;
  std::vector<std::unique_ptr<Buffer>> idle_;
  int in_flight_ = 0;
  int64_t memory_ = 0;
  int64_t scratch_ = 0;
  int64_t open_files_ = 0;
};

}  // namespace tensorferry
