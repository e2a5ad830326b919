#pragma once

#include "model/weights.h"

namespace tensorferry {

// MaxText can store kernels in FP8, each beside a tensor with one scale for each block of it.

inline constexpr const char* kFp8ScaleSuffix = "_scale";

bool stores_fp8(const Model& model);

// For the kernels among `weights` that unquantized_modules does not name.
void add_fp8_scales(const Model& model, std::vector<Weight>& weights);

}  // namespace tensorferry
