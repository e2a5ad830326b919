#include "plan/chunk_parts.h"

#include <algorithm>

#include "kernels/strided_copy.h"

namespace tensorferry {
namespace {

// One axis of a `ChunkParts`.
struct ChunkRange {
  int64_t first_chunk;
  int64_t chunks;
  int64_t start;
  int64_t size;
};

std::vector<ChunkRange> ranges_within(const ChunkParts& held, int64_t cell, const Box& box,
                                      size_t axis) {
  const int64_t first = std::max(held.chunks.start[axis], box.start[axis] / cell);
  const int64_t end = std::min(held.chunks.end(axis), ceil_div(box.end(axis), cell));
  std::vector<ChunkRange> ranges;
  for (int64_t chunk = first; chunk < end;) {
    const int64_t chunks = chunk == first || chunk == end - 1 ? 1 : end - 1 - chunk;
    const int64_t start = std::max(held.part.start[axis], box.start[axis] - chunk * cell);
    const int64_t size = std::min(held.part.end(axis), box.end(axis) - chunk * cell) - start;
    if (!ranges.empty() && ranges.back().start == start && ranges.back().size == size) {
      ranges.back().chunks += chunks;
    } else if (size > 0) {
      ranges.push_back({chunk, chunks, start, size});
    }
    chunk += chunks;
  }
  return ranges;
}

}  // namespace

Shape ChunkParts::block() const { return interleave(chunks.size, part.size); }

Shape ChunkParts::start(const Shape& cell) const {
  Shape index = part.start;
  for (size_t axis = 0; axis < cell.size(); ++axis) index[axis] += chunks.start[axis] * cell[axis];
  return index;
}

Box ChunkParts::bounds(const Shape& cell) const {
  Box box{start(cell), part.size};
  for (size_t axis = 0; axis < cell.size(); ++axis)
    box.size[axis] += (chunks.size[axis] - 1) * cell[axis];
  return box;
}

Box chunks_touching(const Shape& cell, const Box& box) {
  Box chunks = box;
  for (size_t axis = 0; axis < box.rank(); ++axis) {
    chunks.start[axis] = box.start[axis] / cell[axis];
    chunks.size[axis] = ceil_div(box.end(axis), cell[axis]) - chunks.start[axis];
  }
  return chunks;
}

std::vector<ChunkParts> parts_within(const ChunkParts& held, const Shape& cell, const Box& box) {
  std::vector<ChunkParts> all = {held};
  for (size_t axis = 0; axis < cell.size(); ++axis) {
    const std::vector<ChunkRange> ranges = ranges_within(held, cell[axis], box, axis);
    if (ranges.empty()) return {};
    const size_t before = all.size();
    for (size_t i = before; i < before * ranges.size(); ++i) all.push_back(all[i % before]);
    for (size_t i = 0; i < all.size(); ++i) {
      const ChunkRange& range = ranges[i / before];
      all[i].chunks.start[axis] = range.first_chunk;
      all[i].chunks.size[axis] = range.chunks;
      all[i].part.start[axis] = range.start;
      all[i].part.size[axis] = range.size;
    }
  }
  return all;
}

Shape interleave(const Shape& between, const Shape& within) {
  Shape both;
  both.reserve(2 * within.size());
  for (size_t axis = 0; axis < within.size(); ++axis)
    both.insert(both.end(), {between[axis], within[axis]});
  return both;
}

void scatter(const ChunkParts& parts, const Shape& cell, const std::byte* source,
             const Shape& strides, std::byte* target, const Box& box, int64_t element_size) {
  const Shape within = c_strides(box.size);
  Shape between = within;
  for (size_t axis = 0; axis < cell.size(); ++axis) between[axis] *= cell[axis];
  strided_copy(parts.block(), source, strides,
               target + offset_in(box, within, parts.start(cell)) * element_size,
               interleave(between, within), element_size);
}

}  // namespace tensorferry
