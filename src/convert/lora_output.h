#pragma once

#include "convert/output.h"
#include "models/adapter.h"

namespace tensorferry {

// The factors that are to be merged into `tree`, which is left without them. Refuses a request
// that speaks of LoRA when there are none, and factors that have no base.
Adapter adapter_to_merge(WeightTree& tree, const ModelRequest& request, Notes& notes);

// adapter_model.safetensors and adapter_config.json.
Output peft_output(WeightTree tree, const ConvertOptions& options, Notes& notes);

}  // namespace tensorferry
