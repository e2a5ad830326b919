#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tensorferry {

// Threads that stay between loops. One token is hundreds of loops, and each takes about as long as
// starting a thread does.
class ThreadPool {
 public:
  using Work = std::function<void(int64_t item, int thread)>;

  // The caller of `parallel_for` is one of the threads.
  explicit ThreadPool(int threads);

  // Calls `work` for each item below `count`. An error stops the rest. Loops cannot be nested.
  void parallel_for(int64_t count, const Work& work);

 private:
  struct Loop;

  void serve(const std::stop_token& stop, int thread);

  std::mutex mutex_;
  std::condition_variable_any started_;
  std::condition_variable finished_;
  Loop* loop_ = nullptr;  // While it has items left to take.
  // These two change under the mutex, and are also watched without it.
  std::atomic<int64_t> loops_ = 0;
  std::atomic<int> helping_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace tensorferry
