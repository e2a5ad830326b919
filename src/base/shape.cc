#include "base/shape.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"

namespace tensorferry {
namespace {

int64_t even_extent(int64_t extent, int64_t limit) {
  const int64_t fewest = ceil_div(extent, limit);
  for (int64_t slabs = fewest; slabs <= 2 * fewest; ++slabs) {
    if (extent % slabs == 0) return extent / slabs;
  }
  return ceil_div(extent, fewest);
}

}  // namespace

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

int64_t checked_bytes(const Shape& shape, int64_t element_size, std::string_view owner) {
  require_at_most(std::ssize(shape), kMaxAxes, "axes", owner);
  int64_t bound = element_size;
  for (const int64_t extent : shape) {
    if (extent < 0 || extent > kMaxDecodedBytes / bound) {
      fail("{} has the impossible shape {}: the limit is {}. It is probably damaged.", owner,
           format_shape(shape), format_bytes(kMaxDecodedBytes));
    }
    bound *= std::max<int64_t>(extent, 1);
  }
  return element_count(shape) * element_size;
}

Shape c_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

std::string format_shape(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

Box Box::shifted(const Shape& by) const {
  Box moved = *this;
  for (size_t axis = 0; axis < rank(); ++axis) moved.start[axis] += by[axis];
  return moved;
}

bool overlaps(const Box& a, const Box& b) {
  for (size_t axis = 0; axis < a.rank(); ++axis) {
    if (std::max(a.start[axis], b.start[axis]) >= std::min(a.end(axis), b.end(axis))) return false;
  }
  return true;
}

Box intersect(const Box& a, const Box& b) {
  Box result = a;
  for (size_t axis = 0; axis < a.rank(); ++axis) {
    result.start[axis] = std::max(a.start[axis], b.start[axis]);
    result.size[axis] =
        std::max<int64_t>(0, std::min(a.end(axis), b.end(axis)) - result.start[axis]);
  }
  return result;
}

Box enclose(const Box& a, const Box& b) {
  Box result = a;
  for (size_t axis = 0; axis < a.rank(); ++axis) {
    result.start[axis] = std::min(a.start[axis], b.start[axis]);
    result.size[axis] = std::max(a.end(axis), b.end(axis)) - result.start[axis];
  }
  return result;
}

int64_t offset_in(const Box& outer, const Shape& strides, const Shape& index) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    offset += (index[axis] - outer.start[axis]) * strides[axis];
  }
  return offset;
}

int64_t first_element(const Box& box, const Shape& shape) {
  return offset_in(Box::whole(shape), c_strides(shape), box.start);
}

int64_t run_length(const Shape& part, const Shape& outer) {
  int64_t run = 1;
  for (size_t axis = part.size(); axis-- > 0;) {
    run *= part[axis];
    if (part[axis] != outer[axis]) break;
  }
  return run;
}

bool advance(Shape& index, const Box& box) {
  for (size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < box.end(axis)) return true;
    index[axis] = box.start[axis];
  }
  return false;
}

Shape contiguous_slab(const Shape& shape, int64_t limit) {
  Shape slab(shape.size(), 1);
  limit = std::max<int64_t>(limit, 1);
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] > limit) {
      slab[axis] = even_extent(shape[axis], limit);
      break;
    }
    slab[axis] = std::max<int64_t>(shape[axis], 1);
    limit /= slab[axis];
  }
  return slab;
}

Grid::Grid(Shape shape, Shape cell)
    : shape_(std::move(shape)), cell_(std::move(cell)), counts_(shape_.size()) {
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    counts_[axis] = ceil_div(shape_[axis], cell_[axis]);
  }
}

Shape Grid::position(int64_t number) const {
  Shape position(counts_.size());
  for (size_t axis = counts_.size(); axis-- > 0;) {
    position[axis] = number % counts_[axis];
    number /= counts_[axis];
  }
  return position;
}

int64_t Grid::number(const Shape& position) const {
  int64_t number = 0;
  for (size_t axis = 0; axis < counts_.size(); ++axis) {
    number = number * counts_[axis] + position[axis];
  }
  return number;
}

Box Grid::box(int64_t number) const {
  Box box{position(number), cell_};
  for (size_t axis = 0; axis < box.rank(); ++axis) {
    box.start[axis] *= cell_[axis];
    box.size[axis] = std::min(cell_[axis], shape_[axis] - box.start[axis]);
  }
  return box;
}

std::vector<int64_t> Grid::cells_touching(const Box& box) const {
  if (box.count() == 0) return {};
  const auto first = [&](size_t axis) { return box.start[axis] / cell_[axis]; };
  const auto count = [&](size_t axis) {
    return ceil_div(box.end(axis), cell_[axis]) - first(axis);
  };
  int64_t total = 1;
  int64_t corner = 0;
  for (size_t axis = 0; axis < box.rank(); ++axis) {
    total *= count(axis);
    corner = corner * counts_[axis] + first(axis);
  }
  std::vector<int64_t> numbers(total, corner);
  // Each axis repeats the numbers of the faster ones, a stride further on each time.
  int64_t done = 1;
  int64_t stride = 1;
  for (size_t axis = box.rank(); done < total; stride *= counts_[axis]) {
    const int64_t end = done * count(--axis);
    for (int64_t i = done; i < end; ++i) numbers[i] = numbers[i - done] + stride;
    done = end;
  }
  return numbers;
}

}  // namespace tensorferry
