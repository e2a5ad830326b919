#include "forward/backends/thread_pool.h"

#include <chrono>
#include <exception>

#include "base/interrupt.h"

namespace tensorferry {
namespace {

// Waking a thread takes longer than most gaps between two loops, so it stays awake for a while.
template <typename Condition>
void watch_briefly(const Condition& is_met) {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::microseconds(200);
  while (!is_met() && Clock::now() < end) std::this_thread::yield();
}

}  // namespace

struct ThreadPool::Loop {
  int64_t count;
  const Work& work;
  const std::atomic<bool>* interrupt_flag = thread_interrupt_flag();
  std::atomic<int64_t> next = 0;
  std::atomic<bool> has_failed = false;
  std::exception_ptr first_error;

  void take_items(int thread) {
    thread_interrupt_flag() = interrupt_flag;
    try {
      for (int64_t item = 0; (item = next++) < count;) {
        throw_if_interrupted();
        work(item, thread);
      }
    } catch (...) {
      next = count;
      if (!has_failed.exchange(true)) first_error = std::current_exception();
    }
  }
};

ThreadPool::ThreadPool(int threads) {
  for (int thread = 1; thread < threads; ++thread)
    threads_.emplace_back([this, thread](const std::stop_token& stop) { serve(stop, thread); });
}

void ThreadPool::serve(const std::stop_token& stop, int thread) {
  for (int64_t seen = 0;;) {
    const auto has_new_loop = [&] { return loops_ != seen; };
    watch_briefly(has_new_loop);
    std::unique_lock lock(mutex_);
    if (!started_.wait(lock, stop, has_new_loop)) return;
    seen = loops_;
    Loop* loop = loop_;
    if (loop == nullptr) continue;
    ++helping_;
    lock.unlock();
    loop->take_items(thread);
    lock.lock();
    if (--helping_ == 0) finished_.notify_one();
  }
}

void ThreadPool::parallel_for(int64_t count, const Work& work) {
  Loop loop{count, work};
  if (count > 1) {
    const std::lock_guard lock(mutex_);
    loop_ = &loop;
    ++loops_;
    started_.notify_all();
  }
  loop.take_items(0);
  // A thread that has not joined by now is not waited for.
  std::unique_lock lock(mutex_);
  loop_ = nullptr;
  lock.unlock();
  const auto is_done = [&] { return helping_ == 0; };
  watch_briefly(is_done);
  lock.lock();
  finished_.wait(lock, is_done);
  if (loop.first_error) std::rethrow_exception(loop.first_error);
}

}  // namespace tensorferry
