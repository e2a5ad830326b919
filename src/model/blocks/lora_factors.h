#pragma once

#include "model/weights.h"

// How MaxText lays out LoRA: beside a kernel lie kernel_lora_a of [inputs, rank] and kernel_lora_b
// of [rank, outputs], with head axes flattened, and stacked as the kernel is.
namespace tensorferry {

inline constexpr const char* kLoraA = "_lora_a";
inline constexpr const char* kLoraB = "_lora_b";

bool is_lora_factor(const std::string& name);
// No setting that is recorded gives the shapes of these, so they are checked as they are merged.
bool is_lora_factor_of_experts(const std::string& name);

// A kernel's axes by what they are to its factors.
struct KernelAxes {
  explicit KernelAxes(const Weight& kernel);

  std::vector<size_t> stacking;  // Of layers.
  std::optional<size_t> experts;
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
};

// Whether factors beside this weight would be laid out as above.
bool takes_lora(const Weight& weight);
// Without sparse_matmul, routed experts get factors too. Only one of the two has their axis.
bool takes_lora_on_experts(const Weight& weight);

struct LoraFactors {
  Weight a;
  Weight b;
};
LoraFactors lora_factors(const Model& model, const Weight& kernel, int64_t rank);

// Adds the factors that the model's lora.* settings ask for.
void add_lora_factors(const Model& model, std::vector<Weight>& weights);

}  // namespace tensorferry
