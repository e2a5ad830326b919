#pragma once

#include "lora/adapter.h"

namespace tensorferry {

// Makes each adapted kernel a lazy tensor of kernel + scale * A * B, in the base's own layout, so
// that folds and reorders apply to the sum as to any kernel. Only feeds read that sum.
void merge_adapter(KnownModel& known, const Adapter& adapter, Notes& notes);

// The scale that a kernel's factors are merged with, if it has any.
std::optional<double> merged_scale(const Tensor& tensor);
// A merged kernel, with another scale.
Tensor merged_with_scale(const Tensor& tensor, double scale);

}  // namespace tensorferry
