#pragma once

#include "lora/adapter.h"
#include "plan/plan.h"

namespace tensorferry {

// Factors as MaxText's own LoRA has them, with the settings under which it restores them.
struct MaxTextAdapter {
  Plan plan;  // Its outputs have the family's names. Tiles are not yet chosen.
  int64_t rank = 0;
  double alpha = 0;
  std::string module_path;
  // What it took to give all kernels one rank and one alpha.
  bool is_padded = false;
  bool is_rescaled = false;
};

// Refuses updates that MaxText's LoRA cannot hold.
MaxTextAdapter plan_maxtext_adapter(const std::vector<LoraUpdate>& updates, const Model& model,
                                    std::optional<DType> dtype);

}  // namespace tensorferry
