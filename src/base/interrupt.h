#pragma once

#include <stdexcept>

namespace tensorferry {

class Interrupted : public std::runtime_error {
 public:
  Interrupted() : std::runtime_error("interrupted") {}
};

// Asks running work to unwind, so that staged output is removed. Safe in a signal handler.
void request_interrupt();
void throw_if_interrupted();

}  // namespace tensorferry
