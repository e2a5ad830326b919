#include "base/interrupt.h"

#include <atomic>

namespace tensorferry {
namespace {

std::atomic<bool> requested = false;
thread_local std::chrono::steady_clock::time_point spared_until;

}  // namespace

void request_interrupt() { requested = true; }

void throw_if_interrupted() {
  const std::atomic<bool>* own = thread_interrupt_flag();
  if (!requested && (own == nullptr || !*own)) return;
  if (std::chrono::steady_clock::now() >= spared_until) throw Interrupted();
}

UninterruptedFor::UninterruptedFor(std::chrono::milliseconds time) {
  spared_until = std::chrono::steady_clock::now() + time;
}

UninterruptedFor::~UninterruptedFor() { spared_until = {}; }

const std::atomic<bool>*& thread_interrupt_flag() {
  thread_local const std::atomic<bool>* flag = nullptr;
  return flag;
}

}  // namespace tensorferry
