#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensorferry {

using Shape = std::vector<int64_t>;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

int64_t element_count(const Shape& shape);
// The bytes of a shape that came from a file. Refuses negative, overflowing or absurd ones.
int64_t checked_bytes(const Shape& shape, int64_t element_size, std::string_view owner);
// Element strides of C order.
Shape c_strides(const Shape& shape);
std::string format_shape(const Shape& shape);

// A rectangular part of a tensor.
struct Box {
  Shape start;
  Shape size;

  static Box whole(const Shape& shape) { return {Shape(shape.size(), 0), shape}; }
  size_t rank() const { return size.size(); }
  int64_t end(size_t axis) const { return start[axis] + size[axis]; }
  int64_t count() const { return element_count(size); }
  Box shifted(const Shape& by) const;
  bool operator==(const Box&) const = default;
};

bool overlaps(const Box& a, const Box& b);
Box intersect(const Box& a, const Box& b);
// The smallest box that holds both.
Box enclose(const Box& a, const Box& b);
// Elements from the start of `outer` to `index`, with these strides.
int64_t offset_in(const Box& outer, const Shape& strides, const Shape& index);
// Elements before the start of `box`, in a C-order tensor of this shape.
int64_t first_element(const Box& box, const Shape& shape);
// The length of the unbroken runs that `part` makes in a C-order block of shape `outer`.
int64_t run_length(const Shape& part, const Shape& outer);
// Steps `index` through `box` in C order. False after the last element.
bool advance(Shape& index, const Box& box);

// The largest slab of at most `limit` elements that is one run in C order. It divides the shape
// where a divisor is near, since edge slabs cost padding.
Shape contiguous_slab(const Shape& shape, int64_t limit);

// A shape cut into equal cells, numbered in C order. Cells at the edge are clipped.
class Grid {
 public:
  Grid() = default;
  Grid(Shape shape, Shape cell);

  const Shape& shape() const { return shape_; }
  const Shape& cell() const { return cell_; }
  const Shape& counts() const { return counts_; }
  int64_t size() const { return element_count(counts_); }
  Shape position(int64_t number) const;
  int64_t number(const Shape& position) const;
  Box box(int64_t number) const;
  // In rising order.
  std::vector<int64_t> cells_touching(const Box& box) const;

 private:
  Shape shape_, cell_, counts_;
};

}  // namespace tensorferry
