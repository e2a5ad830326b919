#pragma once

#include "base/buffer.h"
#include "kernels/strided_copy.h"
#include "storage/piece.h"

namespace tensorferry {

// Makes the values of an array that `format_zarr_metadata` describes.
class ZarrEncoder {
 public:
  ZarrEncoder(const Shape& cell, const Shape& chunk, int64_t element_size, bool compresses);

  // `cell` is packed, and is smaller at the array's edge. The spans lie in it or in `spare`.
  Spans encode(const View& cell, Buffer& spare) const;

 private:
  int64_t longest_chunk() const;
  void gather(const View& cell, const Box& chunk, std::byte* target) const;
  int64_t put_chunk(const View& cell, const Box& chunk, std::byte* target, std::byte* room) const;
  int64_t put_shard(const View& cell, std::byte* target, std::byte* room) const;

  Grid chunks_;  // Of one cell.
  int64_t element_size_;
  int64_t chunk_bytes_;
  bool compresses_;
};

}  // namespace tensorferry
