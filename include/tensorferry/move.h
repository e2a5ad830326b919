#pragma once

#include <tensorferry/types.h>

// A plan is made of moves. Each is one strided copy, with at most one operation on the values.
namespace tensorferry {

// Where a block with axes of its own lies in a tensor. Each axis of the tensor is made of some of
// the block's axes, slowest first, counted from an origin. That one form is every step that moves
// data: reshape (several block axes), transpose and the RoPE reorder (their order), and stack,
// split and pad (the origin). A conversion is two placements of one block; its inverse swaps them.
struct Placement {
  std::vector<std::vector<size_t>> axes;
  Shape origin;
  // Where the block is interleaved with others on an axis: for each of the block's axes, the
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

// One float32 operation with a constant.
struct Arithmetic {
  enum class Op : uint8_t { kNone, kMultiply, kDivide, kAdd };
  Op op = Op::kNone;
  float constant = 0;

  bool is_none() const { return op == Op::kNone; }
};

// A block that goes from its place in a source to its place in an output.
struct Move {
  size_t source = 0;
  Shape block;
  Placement from;
  Placement to;
  Arithmetic arithmetic;
};

}  // namespace tensorferry
