#pragma once

#include <condition_variable>
#include <map>
#include <thread>

#include "plan/transfer.h"
#include "rollout/buffer_pool.h"

namespace tensorferry {

// Runs a plan on a checkpoint, and hands over each output once it is whole. One run of the executor
// serves the whole stream, so each chunk is decoded once; outputs come in the order it finds best,
// unless the plan's is asked for. It works ahead of the reader as far as the memory allows.
class CheckpointStream {
 public:
  struct Finished {
    size_t output = 0;
    std::shared_ptr<std::byte> data;
  };

  CheckpointStream(Plan plan, bool is_ordered, const Resources& resources,
                   std::shared_ptr<BufferPool> pool, Notes& notes);
  ~CheckpointStream();

  // Waits for outputs of at most `bytes` together, or else one. Empty at the end.
  std::vector<Finished> next(int64_t bytes, Notes& notes);

 private:
  struct Open {
    std::shared_ptr<std::byte> data;
    int64_t unwritten = 0;
  };

  void run();
  // Gives each result its place.
  void begin_task(std::span<Transfer::Result> results);
  void end_task(std::span<const Transfer::Result> results, bool is_done);
  void finish(size_t output);
  int64_t bytes_of(size_t output) const { return transfer_.plan().outputs[output].bytes(); }

  Transfer transfer_;
  Schedule schedule_;
  std::shared_ptr<BufferPool> pool_;
  int64_t budget_;
  bool is_ordered_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<size_t, Open> open_;
  std::deque<Finished> finished_;
  int64_t held_ = 0;  // Bytes of the open and the finished.
  size_t due_ = 0;    // The first that is not finished, if they are ordered.
  int computing_ = 0;
  bool ended_ = false;
  std::exception_ptr error_;
  std::atomic<bool> stopped_ = false;
  std::thread runner_;
};

}  // namespace tensorferry
