#include "forward/backends/thread_pool.h"

#include <gtest/gtest.h>

#include <latch>

#include "base/interrupt.h"

namespace tensorferry {
namespace {

TEST(ThreadPool, FinishesEachItemOnceBeforeItReturns) {
  ThreadPool pool(4);
  for (int loop = 0; loop < 2000; ++loop) {
    std::vector<int> calls(loop % 9);
    pool.parallel_for(std::ssize(calls), [&](int64_t item, int) {
      std::this_thread::yield();
      ++calls[item];
    });
    ASSERT_EQ(calls, std::vector<int>(calls.size(), 1));
  }
}

TEST(ThreadPool, RethrowsAnotherThreadsErrorAndGoesOn) {
  ThreadPool pool(3);
  for (const int failing : {1, 2}) {
    std::latch all_there(3);
    const auto work = [&](int64_t, int thread) {
      all_there.arrive_and_wait();
      if (thread == failing) throw std::range_error("failed");
    };
    EXPECT_THROW(pool.parallel_for(3, work), std::range_error);
  }
}

TEST(ThreadPool, PassesOnTheCallersInterrupt) {
  ThreadPool pool(2);
  std::atomic<bool> flag = false;
  thread_interrupt_flag() = &flag;
  std::latch both_there(2);
  pool.parallel_for(2, [&](int64_t, int) {
    both_there.arrive_and_wait();
    EXPECT_EQ(thread_interrupt_flag(), &flag);
  });
  flag = true;
  EXPECT_THROW(pool.parallel_for(2, [](int64_t, int) {}), Interrupted);
  thread_interrupt_flag() = nullptr;
}

}  // namespace
}  // namespace tensorferry
