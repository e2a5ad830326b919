#pragma once

#include <vector>

#include "base/shape.h"

namespace tensorferry {

// The same part of each chunk in a box of chunks. However many chunks there are, this is one
// regular pattern of elements, which a single strided copy moves.
struct ChunkParts {
  Box chunks;  // Positions in the grid of chunks.
  Box part;    // Within a chunk.

  int64_t count() const { return chunks.count() * part.count(); }
  // The pattern as a block of twice the rank: for each axis the chunks, and then the part.
  Shape block() const;
  // The tensor's index of the first element.
  Shape start(const Shape& cell) const;
  // The smallest box of the tensor that holds it all.
  Box bounds(const Shape& cell) const;
};

// The positions of the chunks that a box of the tensor touches.
Box chunks_touching(const Shape& cell, const Box& box);

// The elements of `held` that lie in `box`. The box may cut the chunks at its edges short, which
// gives up to three patterns along each axis.
std::vector<ChunkParts> parts_within(const ChunkParts& held, const Shape& cell, const Box& box);

// Strides for `ChunkParts::block`, from those between chunks and those within one.
Shape interleave(const Shape& between, const Shape& within);

// Copies `parts`, whose block has `strides` at `source`, to their places in `target`, which holds
// `box` in C order.
void scatter(const ChunkParts& parts, const Shape& cell, const std::byte* source,
             const Shape& strides, std::byte* target, const Box& box, int64_t element_size);

}  // namespace tensorferry
