#pragma once

#include <atomic>
#include <chrono>
#include <stdexcept>

// Work can be stopped from outside. It then throws, and a later run can resume it.
namespace tensorferry {

class Interrupted : public std::runtime_error {
 public:
  Interrupted() : std::runtime_error("interrupted") {}
};

// Asks running work to unwind, so that staged output is removed. Safe in a signal handler.
void request_interrupt();
void throw_if_interrupted();

// Setting the flag interrupts this thread and those that `run_threads` starts for it, and no other
// work in the process.
const std::atomic<bool>*& thread_interrupt_flag();

// Lets this thread go on for a while after an interrupt, to finish something short.
class UninterruptedFor {
 public:
  explicit UninterruptedFor(std::chrono::milliseconds time);
  UninterruptedFor(const UninterruptedFor&) = delete;
  UninterruptedFor& operator=(const UninterruptedFor&) = delete;
  ~UninterruptedFor();
};

}  // namespace tensorferry
