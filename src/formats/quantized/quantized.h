#pragma once

// This folder presents quantised codes, together with their scales, as one lazy tensor of floats.
// The rest of the library can then read a quantized weight like any other.

#include <optional>

#include "formats/quantized/block_scales.h"

namespace tensorferry {

// How a converter may get quantised weights wrong. Diagnosis reads them these ways too.
enum class Misreading : uint8_t {
  kNone,
  kNoScales,
  kInvertedScales,
  kTransposedScales,  // FP8 and int4 only.
  kEvenBlocks,        // The same: the block size is taken from the number of scales.
  kHighHalfFirst,     // Not for FP8.
};

// Two plain tensors that together are one weight.
struct Quantized {
  Tensor codes;
  Tensor scales;  // One for each block, edge blocks included.
  Coding coding = Coding::kFp8;
  Shape shape;  // Of the weight, in the order that its codes lie in.
  Shape block;  // The rows and columns that share a scale.
  DType dtype = DType::kBFloat16;
  Misreading misreading = Misreading::kNone;

  Shape expected_scales() const;
};

// The shape of the weight whose codes these are, if they fill their last words.
Shape unpacked_shape(Shape codes, Coding coding);

// The weight as a lazy tensor. The scales may have more or fewer axes of size 1 than are expected.
Tensor dequantized(const std::string& name, const Quantized& parts);

// What a Hugging Face tensor is dequantised from, if it is.
std::optional<Quantized> quantized_parts(const Tensor& tensor);

}  // namespace tensorferry
