#pragma once

#include "base/error.h"

namespace tensorferry {

// A checkpoint holds one of Tunix's own models, whose tensors can still be read by name.
class TunixModelError : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace tensorferry
