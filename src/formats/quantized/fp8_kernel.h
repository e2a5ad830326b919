#pragma once

#include "formats/quantized/block_scales.h"

namespace tensorferry {

// One of MaxText's FP8 kernels as a lazy tensor of bfloat16. Its scales have the same axes, and
// each of their extents divides the kernel's.
Tensor dequantized_kernel(const Tensor& codes, const Tensor& scales,
                          std::shared_ptr<ScaleCache> cache);

}  // namespace tensorferry
