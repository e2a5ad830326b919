#pragma once

#include <tensorferry/plan.h>

#include <cstddef>

#include "base/buffer.h"
#include "base/shape.h"
#include "formats/tensor.h"
#include "storage/lent_space.h"

namespace tensorferry {

// Tiles are numbered in C order, tensor after tensor. Each is one piece of a staged output.
struct Tile {
  size_t number = 0;
  size_t output = 0;
  Box box;
};

// Takes tiles in any order, from any thread.
class TensorWriter {
 public:
  virtual ~TensorWriter() = default;
  // `data` holds the tile in C order. `spare` is the caller's working memory, of about a tile.
  virtual void write(const Tile& tile, const std::byte* data, Buffer& spare) = 0;
  // Whether a tile's place is known before it is written, and may be used until then.
  virtual bool lends_space() const { return false; }
  virtual LentSpace lend(const Tile& /*tile*/) { return {}; }
  // Writes the metadata, once the output is settled. Other runs may have written the tiles.
  virtual void finish() = 0;
};

}  // namespace tensorferry
