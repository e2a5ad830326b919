#pragma once

#include <tensorferry/quantization.h>

#include <optional>

#include "config/hf_config.h"
#include "model/blocks/fp8_scales.h"
#include "weight_tree/weight_tree.h"

namespace tensorferry {

// Refuses a quantization_config that we cannot read.
void require_known_quantization(const HfConfig& config);

// Puts one dequantised tensor in the place of each pair of codes and scales. What does not pair up
// stays as it is stored.
void dequantize(WeightTree& tree);

bool has_quantized_weights(const WeightTree& tree);

// How a tree has its FP8 kernels.
struct StoredFp8 {
  Fp8Scheme scheme = Fp8Scheme::kBlocks;
  int64_t block_size = kFp8BlockSize;
};
std::optional<StoredFp8> stored_fp8(const WeightTree& tree);

// A quantised tensor that is left, or a scale: what is wrong with it, and the remedy.
struct QuantizationProblem {
  std::string tensor;  // As it is stored.
  std::string text;
  std::string fix;
};
std::optional<QuantizationProblem> quantization_problem(const WeightTree& tree);

}  // namespace tensorferry
