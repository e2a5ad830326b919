#pragma once

#include <vector>

#include "base/shape.h"

namespace tensorferry {

// Where a block with axes of its own lies in a tensor. Each axis of the tensor is made of some of
// the block's axes, slowest first, counted from an origin. That one form is every step that moves
// data: reshape (several block axes), transpose and rotary reorder (their order), and stack, split
// and pad (the origin). A conversion is two placements of one block; its inverse swaps them.
struct Placement {
  std::vector<std::vector<size_t>> axes;
  Shape origin;
  // Where the block shares an axis with others, turn by turn: for each of the block's axes, the
  // distance between its entries, or 0 where they leave no gap. Empty if none does.
  Shape pitches;

  // The block is the whole tensor.
  static Placement identity(size_t rank);

  // The smallest part of the tensor that holds `part` of a block of shape `block`.
  Box bounds(const Shape& block, const Box& part) const;
  // Whether any of the block lies in `region` of the tensor.
  bool reaches(const Shape& block, const Box& region) const;
  // The parts of the block that lie in `region` of the tensor.
  std::vector<Box> parts_in(const Shape& block, const Box& region) const;
  // The strides of the block's axes, given those of the tensor's.
  Shape block_strides(const Shape& block, const Shape& tensor_strides) const;
};

}  // namespace tensorferry
