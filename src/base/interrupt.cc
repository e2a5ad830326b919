#include "base/interrupt.h"

#include <atomic>

namespace tensorferry {
namespace {

std::atomic<bool> requested = false;

}  // namespace

void request_interrupt() { requested = true; }

void throw_if_interrupted() {
  const std::atomic<bool>* own = thread_interrupt_flag();
  if (requested || (own != nullptr && *own)) throw Interrupted();
}

const std::atomic<bool>*& thread_interrupt_flag() {
  thread_local const std::atomic<bool>* flag = nullptr;
  return flag;
}

}  // namespace tensorferry
