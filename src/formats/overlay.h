#pragma once

#include "base/buffer.h"
#include "kernels/strided_copy.h"

namespace tensorferry {

// Turns what is stored into a tensor's values, a box at a time. `read_box` does not apply it.
class Overlay {
 public:
  virtual ~Overlay() = default;
  // Both views are in the tensor's own axes.
  virtual View apply(const View& stored, Buffer& memory) const = 0;
  // What a thread needs for a box of this many elements.
  virtual int64_t working_bytes(int64_t count) const = 0;
};

}  // namespace tensorferry
