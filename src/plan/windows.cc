#include "plan/windows.h"

#include <algorithm>

namespace tensorferry {
namespace {

// How many of the first axes no request spans.
size_t stacking_axes(const Demand& demand) {
  size_t count = std::max<size_t>(demand.table.grid.shape().size(), 1) - 1;
  for (const Box& request : demand.requests) {
    const auto spanned = std::find_if(request.size.begin(), request.size.end(),
                                      [](int64_t extent) { return extent > 1; });
    count = std::min<size_t>(count, spanned - request.size.begin());
  }
  return count;
}

}  // namespace

std::optional<Grid> cut_into_windows(const Demand& demand, int64_t bytes) {
  const Grid& chunks = demand.table.grid;
  const size_t stacking = stacking_axes(demand);
  if (stacking == 0 || chunks.size() == 0) return std::nullopt;
  Shape window = chunks.cell();
  for (size_t axis = 0; axis < window.size(); ++axis) {
    window[axis] = axis < stacking ? 1 : window[axis] * chunks.counts()[axis];
  }
  for (size_t axis = stacking; axis-- > 0;) {
    const int64_t whole = chunks.cell()[axis];
    const int64_t room = bytes / (element_count(window) * demand.table.element_size);
    window[axis] = std::clamp<int64_t>(room, 1, whole);
    while (whole % window[axis] != 0) --window[axis];
    if (window[axis] < whole) break;
  }
  return Grid(chunks.shape(), window);
}

ChunkParts parts_of_window(const Grid& chunks, const Grid& windows, int64_t window) {
  const Box box = windows.box(window);
  ChunkParts parts{chunks_touching(chunks.cell(), box), Box::whole(chunks.cell())};
  for (size_t axis = 0; axis < box.rank(); ++axis) {
    if (windows.cell()[axis] >= chunks.cell()[axis]) continue;
    parts.part.start[axis] = box.start[axis] % chunks.cell()[axis];
    parts.part.size[axis] = windows.cell()[axis];
  }
  return parts;
}

}  // namespace tensorferry
