#pragma once

#include "base/json_fwd.h"
#include "lora/adapter.h"
#include "plan/plan.h"

namespace tensorferry {

// LoRA factors as PEFT stores them. `kernels` are the model's weights that have factors.

inline constexpr const char* kPeftConfigFile = "adapter_config.json";

Plan plan_peft_adapter(const Adapter& adapter, const Model& model,
                       const std::vector<Weight>& kernels, std::optional<DType> dtype);
Json peft_config(const Adapter& adapter, const Model& model, const std::vector<Weight>& kernels);

}  // namespace tensorferry
