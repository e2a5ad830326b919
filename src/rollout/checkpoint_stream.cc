#include "rollout/checkpoint_stream.h"

#include "base/interrupt.h"
#include "rollout/rollout_file.h"
#include "rollout/rollout_plan.h"

namespace tensorferry {
namespace {

constexpr std::chrono::milliseconds kInterruptInterval(50);

}  // namespace

// The executor gets half of the memory and the outputs here a quarter. The rest is for the reader's
// batch and the pool.
CheckpointStream::CheckpointStream(Plan plan, const Resources& resources,
                                   std::shared_ptr<BufferPool> pool, Notes& notes)
    : transfer_(tiled_within(std::move(plan), resources.memory / 2), notes),
      schedule_(make_schedule(transfer_.workload(), {resources.memory / 2, resources.threads},
                              {.keeps_order = true})),
      pool_(std::move(pool)),
      budget_(resources.memory / 4),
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
      const Tile tile = transfer_.tile(context.task);
      const OutputTensor& output = transfer_.plan().outputs[tile.output];
      std::byte* data = begin_tile(tile.output);
      try {
        transfer_.compute(context, data + output.first_byte(tile.box));
      } catch (...) {
        end_tile(tile.output, 0);
        throw;
      }
      end_tile(tile.output, tile.box.count() * size_of(output.dtype));
    });
  } catch (...) {
    error = std::current_exception();
  }
  const std::lock_guard lock(mutex_);
  error_ = error;
  ended_ = true;
  changed_.notify_all();
}

std::byte* CheckpointStream::begin_tile(size_t output) {
  std::unique_lock lock(mutex_);
  // Waiting is safe only while someone else is bound to free memory.
  changed_.wait(lock, [&] {
    return stopped_ || open_.contains(output) || held_ + bytes_of(output) <= budget_ ||
           (finished_.empty() && computing_ == 0);
  });
  throw_if_interrupted();
  if (!open_.contains(output)) {
    open_.emplace(output, Open{pool_->take(bytes_of(output)), bytes_of(output)});
    held_ += bytes_of(output);
    changed_.notify_all();
  }
  ++computing_;
  return open_.at(output).data.get();
}

void CheckpointStream::end_tile(size_t output, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  --computing_;
  Open& open = open_.at(output);
  open.unwritten -= bytes;
  if (open.unwritten == 0) {
    finished_.push_back({output, std::move(open.data)});
    open_.erase(output);
  }
  changed_.notify_all();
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
