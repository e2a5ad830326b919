#pragma once

// This folder holds the loops that touch every element: copies, transposes, casts, dequantization,
// checksums, statistics, activations and matmul. They work on plain memory and know no file or
// model. Those written with Highway choose their instruction set at run time.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "base/shape.h"
#include "kernels/cast.h"

namespace tensorferry {

// Elements of a box, somewhere in memory.
struct View {
  const std::byte* data = nullptr;  // The element at box.start.
  Box box;
  Shape strides;

  static View packed(const std::byte* data, const Box& box) {
    return {data, box, c_strides(box.size)};
  }
  View part(const Box& inner, int64_t element_size) const {
    return {data + offset_in(box, strides, inner.start) * element_size, inner, strides};
  }
};

// Copies a block of `size` between two layouts, given in element strides. Any reshape,
// transposition or reordering is one such copy.
void strided_copy(const Shape& size, const std::byte* source, const Shape& source_strides,
                  std::byte* target, const Shape& target_strides, int64_t element_size);

// Copies `part` to its place in `target`, which holds `box` in C order.
void copy_into(const View& part, std::byte* target, const Box& box, int64_t element_size);

// Calls `visit` on each unbroken run of the view, in C order.
void for_each_run(const View& view, int64_t element_size,
                  const std::function<void(const std::byte* data, int64_t count)>& visit);

// Casts a view to C order in `target`. Returns how many finite values became infinite.
int64_t cast_into(const View& view, DType source_type, std::byte* target, DType target_type,
                  Arithmetic arithmetic = {});

}  // namespace tensorferry
