#include "base/interrupt.h"

#include <atomic>

namespace tensorferry {
namespace {

std::atomic<bool> requested = false;

}  // namespace

void request_interrupt() { requested = true; }

void throw_if_interrupted() {
  if (requested) throw Interrupted();
}

}  // namespace tensorferry
