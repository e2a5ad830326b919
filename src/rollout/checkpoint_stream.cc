#include "rollout/checkpoint_stream.h"

#include "base/interrupt.h"
#include "plan/selection.h"
#include "rollout/rollout_file.h"
#include "rollout/rollout_plan.h"

namespace tensorferry {
namespace {

constexpr std::chrono::milliseconds kInterruptInterval(50);

}  // namespace

// The executor gets half of the memory and the outputs here a quarter. The rest is for the reader's
// batch and the pool.
CheckpointStream::CheckpointStream(Plan plan, bool is_ordered, const Resources& resources,
                                   std::shared_ptr<BufferPool> pool, Notes& notes)
    : transfer_(tiled_within(without_unused_sources(std::move(plan)), resources.memory / 2), notes),
      schedule_(make_schedule(transfer_.workload(), {resources.memory / 2, resources.threads},
                              {.keeps_order = true, .keeps_whole_order = is_ordered})),
      pool_(std::move(pool)),
      budget_(resources.memory / 4),
      is_ordered_(is_ordered),
      runner_([this] { run(); }) {}

CheckpointStream::~CheckpointStream() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  changed_.notify_all();
  runner_.join();
}

void CheckpointStream::run() {
  thread_interrupt_flag() = &stopped_;
  std::exception_ptr error;
  try {
    execute(transfer_.workload(), schedule_, {scratch_folder()}, {}, [&](TaskContext& context) {
      std::vector<Transfer::Result> results = transfer_.results_of(context.task);
      begin_task(results);
      try {
        transfer_.compute(context, results);
      } catch (...) {
        end_task(results, false);
        throw;
      }
      end_task(results, true);
    });
  } catch (...) {
    error = std::current_exception();
  }
  const std::lock_guard lock(mutex_);
  error_ = error;
  ended_ = true;
  changed_.notify_all();
}

void CheckpointStream::begin_task(std::span<Transfer::Result> results) {
  int64_t bytes = 0;
  for (const Transfer::Result& result : results) bytes += bytes_of(result.tile.output);
  std::unique_lock lock(mutex_);
  // Waiting is safe only while someone else is bound to free memory.
  changed_.wait(lock, [&] {
    return stopped_ || open_.contains(results[0].tile.output) || held_ + bytes <= budget_ ||
           (finished_.empty() && computing_ == 0);
  });
  throw_if_interrupted();
  for (auto& [tile, place] : results) {
    const size_t output = tile.output;
    if (!open_.contains(output)) {
      open_.emplace(output, Open{pool_->take(bytes_of(output)), bytes_of(output)});
      held_ += bytes_of(output);
      changed_.notify_all();
    }
    place = open_.at(output).data.get() + transfer_.plan().outputs[output].first_byte(tile.box);
  }
  ++computing_;
}

void CheckpointStream::end_task(std::span<const Transfer::Result> results, bool is_done) {
  const std::lock_guard lock(mutex_);
  --computing_;
  for (const auto& [tile, place] : results) {
    Open& open = open_.at(tile.output);
    if (is_done)
      open.unwritten -= tile.box.count() * size_of(transfer_.plan().outputs[tile.output].dtype);
    if (open.unwritten == 0 && !is_ordered_) finish(tile.output);
  }
  while (is_ordered_ && open_.contains(due_) && open_.at(due_).unwritten == 0) finish(due_++);
  changed_.notify_all();
}

void CheckpointStream::finish(size_t output) {
  finished_.push_back({output, std::move(open_.at(output).data)});
  open_.erase(output);
}

std::vector<CheckpointStream::Finished> CheckpointStream::next(int64_t bytes, Notes& notes) {
  std::vector<Finished> batch;
  std::unique_lock lock(mutex_);
  while (bytes > 0) {
    while (finished_.empty() && !ended_) {
      changed_.wait_for(lock, kInterruptInterval);
      throw_if_interrupted();
    }
    if (error_) std::rethrow_exception(error_);
    if (finished_.empty()) break;
    const int64_t size = bytes_of(finished_.front().output);
    if (size > bytes && !batch.empty()) break;
    batch.push_back(std::move(finished_.front()));
    finished_.pop_front();
    bytes -= size;
    held_ -= size;
    changed_.notify_all();
  }
  if (batch.empty()) warn_of_overflow(transfer_.overflowed(), notes);
  return batch;
}

}  // namespace tensorferry
