#pragma once

#include "config/hf_config.h"
#include "formats/quantized/quantized.h"

namespace tensorferry {

inline constexpr const char* kUseAnotherScheme =
    "Only FP8, compressed-tensors' symmetric int4, MXFP4 and DeepSeek's FP4 are read: use one of "
    "those, or the unquantised model.";

// In a block, for an axis that one scale serves whole.
inline constexpr int64_t kWholeAxis = 0;

// One way in which a model's weights may be stored.
struct QuantizationScheme {
  Coding coding = Coding::kFp8;
  Shape block;
  bool has_type_of_scales = false;  // compressed-tensors dequantises to that type.
};

// Those that the config allows, most likely first. Refuses a quantization_config that we cannot
// read, by name.
std::vector<QuantizationScheme> schemes_of(const HfConfig& config);

}  // namespace tensorferry
