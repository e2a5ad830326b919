#pragma once

// This folder presents FP8 and MXFP4 codes, together with their scales, as one lazy bfloat16
// tensor. The rest of the library can then read a quantized weight like any other.

#include <optional>

#include "formats/tensor.h"

namespace tensorferry {

// How a converter may get quantised weights wrong. Diagnosis reads them these ways too.
enum class Misreading : uint8_t {
  kNone,
  kNoScales,
  kInvertedScales,
  kTransposedScales,  // FP8 only.
  kEvenBlocks,        // FP8 only: the block size is taken from the number of scales.
  kHighHalfFirst,     // MXFP4 only.
};

// Two plain tensors that together are one weight.
struct Quantized {
  // FP8: E4M3 of [..., rows, columns]. MXFP4: bytes of [..., outputs, groups, 16].
  Tensor codes;
  // FP8: one for each block, edge blocks included. MXFP4: one for each group.
  Tensor scales;
  Shape block;  // Rows and columns of an FP8 block; empty for MXFP4.
  Misreading misreading = Misreading::kNone;

  bool is_mxfp4() const { return block.empty(); }
  Shape expected_scales() const;
};

// The weight as a lazy bfloat16 tensor. MXFP4 gives [..., inputs, outputs], as transformers does.
Tensor dequantized(const std::string& name, const Quantized& parts);

// What a tensor is dequantised from, if it is.
std::optional<Quantized> quantized_parts(const Tensor& tensor);

}  // namespace tensorferry
