#pragma once

#include <cstddef>

#include "base/buffer.h"
#include "base/shape.h"
#include "formats/tensor.h"

namespace tensorferry {

// A tensor to be written, and the tiles it will arrive in.
struct OutputTensor : TensorInfo {
  Shape tile;
};

// Takes tiles in any order, from any thread. Tensors are numbered as they were given.
class TensorWriter {
 public:
  virtual ~TensorWriter() = default;
  // `data` holds `box` in C order. `spare` is the caller's working memory, of about a tile.
  virtual void write(size_t tensor, const Box& box, const std::byte* data, Buffer& spare) = 0;
  // Writes what is left and flushes everything.
  virtual void finish() = 0;
};

}  // namespace tensorferry
