#pragma once

#include "weight_tree/known_model.h"

namespace tensorferry {

// This folder reads a run's LoRA factors, merges them into their kernels as those stream past, and
// lays them out as a PEFT adapter. How MaxText stores them is in model/blocks/lora_factors.h.

// A checkpoint's LoRA factors, and what is known of how they were trained.
struct Adapter {
  Path path;
  std::map<std::string, Tensor> factors;
  int64_t rank = 0;
  std::optional<double> alpha;
  std::string module_path;  // If it was recorded.
  // The MaxText model that the factors are laid out for, where the base is Hugging Face's.
  std::optional<Model> model;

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

std::map<std::string, Tensor> take_factors(WeightTree& tree);
// Takes the factors out of the tree, with their settings. `saved` holds those of their run.
Adapter read_adapter(WeightTree& tree, const ModelRequest& request, const Overrides& saved,
                     Notes& notes);

// The weights of `model` that have factors. Refuses factors that fit none.
std::vector<Weight> adapted_kernels(const Adapter& adapter, const Model& model);

}  // namespace tensorferry
