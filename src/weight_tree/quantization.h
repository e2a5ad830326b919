#pragma once

#include <optional>

#include "config/hf_config.h"
#include "weight_tree/weight_tree.h"

namespace tensorferry {

// Refuses a quantization_config that is neither block FP8 nor MXFP4.
void require_known_quantization(const HfConfig& config);

// Puts one dequantised tensor in the place of each pair of codes and scales. What does not pair up
// stays as it is stored.
void dequantize(WeightTree& tree);

// A quantised tensor that is left, or a scale: what is wrong with it, and the remedy.
struct QuantizationProblem {
  std::string tensor;  // As it is stored.
  std::string text;
  std::string fix;
};
std::optional<QuantizationProblem> quantization_problem(const WeightTree& tree);

}  // namespace tensorferry
