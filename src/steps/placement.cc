#include "steps/placement.h"

#include <algorithm>
#include <span>

namespace tensorferry {
namespace {

using Group = std::span<const size_t>;

// Along the tensor's axis, of the group's first axis.
int64_t pitch_of(Group group, const Shape& block, const Shape& pitches) {
  if (!pitches.empty() && pitches[group[0]] > 0) return pitches[group[0]];
  return group.size() == 1 ? 1 : block[group[1]] * pitch_of(group.subspan(1), block, pitches);
}

// From the group's first position to one past its last.
int64_t extent_of(Group group, const Shape& block, const Shape& pitches) {
  int64_t extent = 1;
  for (size_t i = 0; i < group.size(); ++i) {
    if (block[group[i]] == 0) return 0;
    extent += (block[group[i]] - 1) * pitch_of(group.subspan(i), block, pitches);
  }
  return extent;
}

// Adds the boxes that cover positions [begin, end) of the flattened axes `group`: a ragged first
// row, the whole rows, and a ragged last row.
void cover(Group group, const Shape& block, const Shape& pitches, int64_t begin, int64_t end,
           Box part, std::vector<Box>& parts) {
  begin = std::max<int64_t>(begin, 0);
  end = std::min(end, extent_of(group, block, pitches));
  if (begin >= end) return;
  if (group.empty()) return parts.push_back(std::move(part));
  const int64_t pitch = pitch_of(group, block, pitches);
  const int64_t width = extent_of(group.subspan(1), block, pitches);
  for (int64_t row = begin / pitch; row * pitch < end; row += part.size[group[0]]) {
    const int64_t start = row * pitch;
    const bool is_whole = start >= begin && start + width <= end;
    part.start[group[0]] = row;
    part.size[group[0]] = is_whole ? (end - width - start) / pitch + 1 : 1;
    // The last row needs no copy.
    if ((row + part.size[group[0]]) * pitch >= end) {
      return cover(group.subspan(1), block, pitches, begin - start, end - start, std::move(part),
                   parts);
    }
    cover(group.subspan(1), block, pitches, begin - start, end - start, part, parts);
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
    for (Group rest = axes[k]; !rest.empty(); rest = rest.subspan(1)) {
      const int64_t pitch = pitch_of(rest, block, pitches);
      box.start[k] += part.start[rest[0]] * pitch;
      box.size[k] += (part.size[rest[0]] - 1) * pitch;
    }
  }
  return box;
}

bool Placement::reaches(const Shape& block, const Box& region) const {
  for (size_t k = 0; k < axes.size(); ++k) {
    if (region.end(k) <= origin[k] ||
        origin[k] + extent_of(axes[k], block, pitches) <= region.start[k]) {
      return false;
    }
  }
  return pitches.empty() || !parts_in(block, region).empty();
}

std::vector<Box> Placement::parts_in(const Shape& block, const Box& region) const {
  std::vector<Box> parts;
  parts.push_back(Box::whole(block));
  for (size_t k = 0; k < axes.size(); ++k) {
    const int64_t begin = region.start[k] - origin[k];
    const int64_t end = region.end(k) - origin[k];
    const int64_t extent = extent_of(axes[k], block, pitches);
    if (begin <= 0 && end >= extent && extent > 0) continue;
    std::vector<Box> narrower;
    for (Box& part : parts) cover(axes[k], block, pitches, begin, end, std::move(part), narrower);
    parts = std::move(narrower);
  }
  return parts;
}

Shape Placement::block_strides(const Shape& block, const Shape& tensor_strides) const {
  Shape strides(block.size(), 0);
  for (size_t k = 0; k < axes.size(); ++k) {
    for (Group rest = axes[k]; !rest.empty(); rest = rest.subspan(1)) {
      strides[rest[0]] = tensor_strides[k] * pitch_of(rest, block, pitches);
    }
  }
  return strides;
}

}  // namespace tensorferry
