#pragma once

#include <tensorferry/checkpoint.h>

#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/notes.h"
#include "base/shape.h"
#include "storage/extent.h"

namespace tensorferry {

enum class Compression : uint8_t { kNone, kZstd, kDeflate };

// How a chunk's elements became its stored bytes, in the order of encoding.
struct Encoding {
  int signed_bits = 0;     // Integers of fewer than 8 bits, one to a byte.
  int64_t swap_bytes = 0;  // The width of big-endian numbers; 0 for little-endian.
  bool inner_crc = false;  // A CRC-32C under the compression.
  Compression compression = Compression::kNone;
  int level = 1;                  // Of zstd. It sets the window that a decoder must hold.
  bool has_own_checksum = false;  // The compressor checks what it decodes.
  bool crc = false;

  // Whether a part of a chunk cannot be decoded, or not be checked, alone.
  bool is_read_whole() const { return compression != Compression::kNone || crc || inner_crc; }
};

class ChunkDecoder;
class Overlay;

// Where each chunk of a tensor lies. Stored axis k is the tensor's axis order[k], and the grid is
// in stored axes, so every chunk decodes to a full cell in C order.
struct ChunkTable {
  std::string name;
  int64_t element_size = 0;
  std::vector<size_t> order;
  Grid grid;
  Encoding encoding;
  std::vector<Extent> chunks;
  std::array<std::byte, 16> fill{};             // The element that an absent chunk stands for.
  std::shared_ptr<const ChunkDecoder> decoder;  // For elements that are not stored one by one.
  std::shared_ptr<const Overlay> overlay;       // What a feed does to them once they are read.

  bool is_remote() const;
  // Adds the bytes of the absent chunks to a checkpoint's, and refuses too many.
  void count_absent(int64_t& bytes) const;
  // The CRC-32C of all its elements in stored order, where the file has one.
  std::optional<uint32_t> digest() const;
  // For people, when the elements do not give it.
  std::string digest_problem() const;
  int64_t chunk_bytes() const { return element_count(grid.cell()) * element_size; }
  Box full_cell(int64_t chunk) const { return {grid.box(chunk).start, grid.cell()}; }
  Shape to_stored(const Shape& by_axis) const;
  Box to_stored(const Box& box) const { return {to_stored(box.start), to_stored(box.size)}; }
  Shape from_stored(const Shape& by_stored_axis) const;
  Box from_stored(const Box& box) const { return {from_stored(box.start), from_stored(box.size)}; }
};

// A tensor whose elements lie in `extent`, little-endian and in C order.
Tensor plain_tensor(const TensorInfo& info, Extent extent);

// The tensor to read where its values will be rounded again.
Tensor unrounded(const Tensor& tensor);

}  // namespace tensorferry
