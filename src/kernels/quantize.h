#pragma once

#include "kernels/strided_copy.h"

// Tensors that have one scale for each block of their elements.
namespace tensorferry {

// The blocks that these elements lie in.
Box blocks_of(const Box& elements, const Shape& block);

// Visits the rows of `elements` in C order. `scale` is the place of the row's first scale, among
// those of `blocks` in C order.
void for_each_row(const Box& elements, const Shape& block, const Box& blocks,
                  const std::function<void(const Shape& start, int64_t scale)>& visit);

// Rounds a tile of whole blocks to E4M3, to nearest even. Each block's scale makes its largest
// magnitude 448, as nearly as `scales_type` can. `values` are bfloat16 or float32, in C order.
// Returns false, and leaves the results unfinished, if one is not finite.
bool quantize_fp8(const std::byte* values, DType dtype, const Shape& size, const Shape& block,
                  std::byte* codes, std::byte* scales, DType scales_type);

// Of floats of any width.
bool are_finite(const std::byte* values, DType dtype, int64_t count);

// How far rounding to a code may move a value, in units of its scale.
struct HalfStep {
  float of_power = 0;  // Times the power of two below the value.
  float least = 0;
  float largest_code = 0;
  float clipped_below = 0;  // Values from the largest code up to this may be clipped to it.
};

struct RoundingCounts {
  int64_t beyond = 0;    // Further from the original than rounding takes a value.
  int64_t off_grid = 0;  // Further than the rounding of wider floats does.
  float largest_original = 0;
  float largest_scale = 0;  // Where the original is not zero.

  void add(const RoundingCounts& other) {
    beyond += other.beyond;
    off_grid += other.off_grid;
    largest_original = std::max(largest_original, other.largest_original);
    largest_scale = std::max(largest_scale, other.largest_scale);
  }
};

// Holds dequantised `values` against their `originals`. Element i has the scale `scales[i]`, and
// `excess[i]` is left at zero or below if it is within its rounding. All four have room for a
// multiple of `kRoundingStep` elements, and what lies past `count` is overwritten.
inline constexpr int64_t kRoundingStep = 64;
RoundingCounts measure_rounding(float* values, float* originals, float* scales, int64_t count,
                                const HalfStep& step, float* excess);

}  // namespace tensorferry
