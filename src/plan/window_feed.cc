#include "plan/window_feed.h"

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

// The part of a chunk's full cell that lies in the window. It is one run of the chunk.
Box slice_of(const ChunkTable& table, const Grid& windows, const Box& window, int64_t chunk) {
  Box slice = table.full_cell(chunk);
  for (size_t axis = 0; axis < slice.rank(); ++axis) {
    if (windows.cell()[axis] >= slice.size[axis]) continue;
    slice.start[axis] = window.start[axis];
    slice.size[axis] = windows.cell()[axis];
  }
  return slice;
}

int64_t slice_bytes(const ChunkTable& table, const Grid& windows) {
  return slice_of(table, windows, windows.box(0), 0).count() * table.element_size;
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

int64_t band_of(const ChunkTable& table, const Box& window) {
  return table.grid.cells_touching({window.start, Shape(window.rank(), 1)})[0];
}

int64_t window_bytes(const ChunkTable& table, const Grid& windows) {
  return element_count(windows.cell()) * table.element_size;
}

WindowFeed::WindowFeed(const Demand& demand, const Grid& windows)
    : Feed(demand), windows_(windows), slice_bytes_(slice_bytes(demand.table, windows)) {
  memory_.reserve(window_bytes(demand.table, windows));
}

const std::vector<int64_t>& WindowFeed::move_to(int64_t window, bool is_last) {
  window_ = windows_.box(window);
  is_last_ = is_last;
  if (chunks_.empty()) {
    chunks_ = table().grid.cells_touching(window_);
    for (const int64_t chunk : chunks_) readers_.emplace_back(table(), chunk);
  }
  return chunks_;
}

View WindowFeed::slice(size_t index) const {
  return View::packed(memory_.data() + index * slice_bytes_,
                      slice_of(table(), windows_, window_, chunks_[index]));
}

void WindowFeed::stage(int64_t chunk, Workspace& /*workspace*/, const Advance& advance) {
  const size_t index = std::lower_bound(chunks_.begin(), chunks_.end(), chunk) - chunks_.begin();
  const Box cell = table().full_cell(chunk);
  const int64_t first = offset_in(cell, c_strides(cell.size), slice(index).box.start);
  ChunkReader& reader = readers_[index];
  reader.skip(first * table().element_size - reader.position());
  reader.read(memory_.data() + index * slice_bytes_, slice_bytes_);
  // The checksum comes last.
  if (is_last_) reader.skip(reader.remaining());
  advance(slice_bytes_);
}

View WindowFeed::read_stored(size_t request, Workspace& workspace) {
  const Box& box = demand().requests[request];
  const int64_t element_size = table().element_size;
  if (chunks_.size() == 1) return slice(0).part(box, element_size);
  std::byte* data = workspace.input.reserve(box.count() * element_size);
  for (size_t index = 0; index < chunks_.size(); ++index) {
    const View held = slice(index);
    if (!overlaps(held.box, box)) continue;
    copy_into(held.part(intersect(held.box, box), element_size), data, box, element_size);
  }
  return View::packed(data, box);
}

}  // namespace tensorferry
