#pragma once

#include <tensorferry/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensorferry {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The bytes of a shape that came from a file. Refuses negative, overflowing or absurd ones.
int64_t checked_bytes(const Shape& shape, int64_t element_size, std::string_view owner);
// Element strides of C order.
Shape c_strides(const Shape& shape);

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
inline bool is_one_run(const Box& part, const Shape& outer) {
  return run_length(part.size, outer) == part.count();
}
// Steps `index` through `box` in C order. False after the last element.
bool advance(Shape& index, const Box& box);

// The largest slab of at most `limit` elements that is one run in C order. It divides the shape
// where a divisor is near, since edge slabs cost padding.
Shape contiguous_slab(const Shape& shape, int64_t limit);

}  // namespace tensorferry
