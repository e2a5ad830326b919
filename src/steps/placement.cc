#include "steps/placement.h"

#include <algorithm>
#include <span>

namespace tensorferry {
namespace {

int64_t extent_of(std::span<const size_t> group, const Shape& block) {
  int64_t extent = 1;
  for (const size_t axis : group) extent *= block[axis];
  return extent;
}

// Adds the boxes that cover positions [begin, end) of the flattened axes `group`: a ragged first
// row, the whole rows, and a ragged last row.
void cover(std::span<const size_t> group, const Shape& block, int64_t begin, int64_t end, Box part,
           std::vector<Box>& parts) {
  if (begin >= end) return;
  if (group.empty()) return parts.push_back(std::move(part));
  const int64_t row = extent_of(group.subspan(1), block);
  while (begin < end) {
    const int64_t skipped = begin % row;
    const int64_t rows = skipped == 0 ? std::max<int64_t>(1, (end - begin) / row) : 1;
    const int64_t taken = std::min(row - skipped, end - begin);
    part.start[group[0]] = begin / row;
    part.size[group[0]] = rows;
    cover(group.subspan(1), block, skipped, skipped + taken, part, parts);
    begin += rows * taken;
  }
}

}  // namespace

Placement Placement::identity(size_t rank) {
  Placement placement{{}, Shape(rank, 0)};
  for (size_t axis = 0; axis < rank; ++axis) placement.axes.push_back({axis});
  return placement;
}

Box Placement::bounds(const Shape& block, const Box& part) const {
  Box box{origin, Shape(origin.size(), 1)};
  for (size_t k = 0; k < axes.size(); ++k) {
    int64_t first = 0;
    int64_t last = 0;
    for (const size_t axis : axes[k]) {
      first = first * block[axis] + part.start[axis];
      last = last * block[axis] + part.end(axis) - 1;
    }
    box.start[k] += first;
    box.size[k] += last - first;
  }
  return box;
}

bool Placement::reaches(const Shape& block, const Box& region) const {
  for (size_t k = 0; k < axes.size(); ++k) {
    if (region.end(k) <= origin[k] || origin[k] + extent_of(axes[k], block) <= region.start[k]) {
      return false;
    }
  }
  return true;
}

std::vector<Box> Placement::parts_in(const Shape& block, const Box& region) const {
  std::vector<Box> parts{Box::whole(block)};
  for (size_t k = 0; k < axes.size(); ++k) {
    const int64_t begin = std::max<int64_t>(0, region.start[k] - origin[k]);
    const int64_t end = std::min(extent_of(axes[k], block), region.end(k) - origin[k]);
    std::vector<Box> narrower;
    for (const Box& part : parts) cover(axes[k], block, begin, end, part, narrower);
    parts = std::move(narrower);
  }
  return parts;
}

Shape Placement::block_strides(const Shape& block, const Shape& tensor_strides) const {
  Shape strides(block.size(), 0);
  for (size_t k = 0; k < axes.size(); ++k) {
    int64_t stride = tensor_strides[k];
    for (auto axis = axes[k].rbegin(); axis != axes[k].rend(); ++axis) {
      strides[*axis] = stride;
      stride *= block[*axis];
    }
  }
  return strides;
}

}  // namespace tensorferry
