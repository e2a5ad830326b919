#pragma once

#include "lora/adapter.h"
#include "plan/plan.h"

namespace tensorferry {

// LoRA factors as PEFT stores them.

inline constexpr const char* kPeftConfigFile = "adapter_config.json";
// What stands before the name of a module in the base.
inline constexpr std::string_view kPeftPrefix = "base_model.model.";

struct PeftAdapter {
  Plan plan;  // Tiles are not yet chosen.
  std::string config;
  std::vector<Weight> kernels;  // Those that have factors.
};

// For an adapter of one rank and one alpha. `is_nested` names modules as the multimodal class does.
PeftAdapter plan_peft_adapter(const Adapter& adapter, const Model& model, bool is_nested,
                              std::optional<DType> dtype);

}  // namespace tensorferry
