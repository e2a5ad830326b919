#pragma once

#include "model/weights.h"

// MaxText can store kernels in FP8, each beside a tensor with one scale for each block of it. A
// tree is read with the two as one weight, so `weights_of` does not list the scales.
namespace tensorferry {

inline constexpr const char* kFp8ScaleSuffix = "_scale";
inline constexpr int64_t kFp8BlockSize = 128;

// Of a weight_dtype.
bool is_fp8_name(const std::string& text);

// Whether the settings put most kernels in FP8, whether or not MaxText can build that model.
bool has_fp8_weight_dtype(const Settings& settings);
// Also true under fp8_moe, which has only the routed experts so.
bool stores_fp8(const Model& model);

// The shape of the scales, if MaxText has this kernel in FP8. `shape` is the kernel's, which a
// sampler may have padded.
std::optional<Shape> fp8_scales_shape(const Settings& settings, const Weight& kernel,
                                      const Shape& shape);

// Every tensor that MaxText builds.
std::vector<Weight> weights_with_fp8_scales(const Model& model);

}  // namespace tensorferry
