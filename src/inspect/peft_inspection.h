#pragma once

#include "inspect/inspection.h"
#include "weight_tree/weight_tree.h"

namespace tensorferry {

// Describes a PEFT adapter. With --base, it refuses one that does not fit that model.
void describe_peft_adapter(WeightTree tree, const ModelRequest& request, Inspection& inspection,
                           Notes& notes);

}  // namespace tensorferry
