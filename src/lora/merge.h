#pragma once

#include "lora/adapter.h"
#include "lora/merged_storage.h"

namespace tensorferry {

// Makes each adapted kernel a lazy tensor of kernel + scale * A * B, in the base's own layout, so
// that folds and reorders apply to the sum as to any kernel. Only feeds read that sum. A PEFT
// adapter may also replace weights, resize the vocabulary and untie the head.
void merge_adapter(KnownModel& known, const Adapter& adapter, Notes& notes);

}  // namespace tensorferry
