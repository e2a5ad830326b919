#pragma once

#include "models/identify.h"

namespace tensorferry {

// A checkpoint's LoRA factors, and what is known of how they were trained.
struct Adapter {
  Path path;
  std::map<std::string, Tensor> factors;
  int64_t rank = 0;
  std::optional<double> alpha;
  std::string module_path;  // If it was recorded.

  bool empty() const { return factors.empty(); }
  // Both refuse where alpha is unknown.
  double known_alpha() const;
  double scale() const { return known_alpha() / static_cast<double>(rank); }
};

// lora.lora_restore_path, or nothing.
std::string adapter_path(const ModelRequest& request);
// Refuses the settings that name adapters of other kinds.
void refuse_other_adapters(const ModelRequest& request);
ModelRequest without_lora(ModelRequest request);

bool has_lora_factors(const WeightTree& tree);
bool has_only_lora_factors(const WeightTree& tree);

// Takes the factors out of the tree, or else opens those that the request names.
Adapter take_adapter(WeightTree& tree, const ModelRequest& request, Notes& notes);

// The weights of `model` that have factors. Refuses factors that fit none.
std::vector<Weight> adapted_kernels(const Adapter& adapter, const Model& model);

}  // namespace tensorferry
