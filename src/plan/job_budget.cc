#include "plan/job_budget.h"

#include <algorithm>

#include "plan/windows.h"

namespace tensorferry {

JobBudget::JobBudget(const Schedule& schedule)
    : schedule_(schedule), most_scratch_(schedule.peak_scratch()) {
  for (size_t job = 0; job < schedule.jobs.size(); ++job)
    waiting_[schedule.jobs[job].scratch > 0 ? 1 : 0].push_back(job);
}

std::optional<size_t> JobBudget::start_job() {
  std::deque<size_t>* first = nullptr;
  for (std::deque<size_t>& queue : waiting_) {
    if (queue.empty() || scratch_ + schedule_.jobs[queue.front()].scratch > most_scratch_) continue;
    if (first == nullptr || queue.front() < first->front()) first = &queue;
  }
  if (first == nullptr || in_flight_ == schedule_.workers) return std::nullopt;
  const size_t number = first->front();
  const Job& job = schedule_.jobs[number];
  if (in_flight_ > 0 && (memory_ + job.memory > schedule_.staging_budget ||
                         open_files_ + job.open_files > most_open_decoders()))
    return std::nullopt;
  first->pop_front();
  count(job, 1);
  return number;
}

std::unique_ptr<Buffer> JobBudget::take_memory(size_t job) {
  const int64_t wanted = schedule_.jobs[job].memory;
  auto memory = std::make_unique<Buffer>();
  if (wanted == 0) return memory;
  const auto nearest = std::ranges::min_element(
      idle_, {},
      [&](const std::unique_ptr<Buffer>& each) { return std::abs(each->capacity() - wanted); });
  if (nearest != idle_.end()) {
    memory = std::move(*nearest);
    idle_.erase(nearest);
  }
  int64_t held = memory_;
  std::erase_if(idle_, [&](const std::unique_ptr<Buffer>& each) {
    const bool fits = held + each->capacity() <= schedule_.staging_budget;
    held += fits ? each->capacity() : 0;
    return !fits;
  });
  return memory;
}

void JobBudget::end_job(size_t job, std::unique_ptr<Buffer> memory) {
  count(schedule_.jobs[job], -1);
  if (memory->capacity() > 0) idle_.push_back(std::move(memory));
}

void JobBudget::count(const Job& job, int sign) {
  in_flight_ += sign;
  memory_ += sign * job.memory;
  scratch_ += sign * job.scratch;
  open_files_ += sign * job.open_files;
}

}  // namespace tensorferry
