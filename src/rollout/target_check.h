#pragma once

#include <vector>

#include "formats/tensor_writer.h"

namespace tensorferry {

// For each output, the target's tensor of that name, or null. Names pair as in Tunix: without their
// `base`, `model` or `params` root or a final `value`, and with layers_0 equal to layers.0.
std::vector<const TensorInfo*> pair_with_target(const std::vector<OutputTensor>& outputs,
                                                const std::vector<TensorInfo>& target);

// All that keeps each of the target's weights from being written exactly once, in its own shape and
// dtype. Caches and RNG state are no weights.
Strings target_mismatches(const std::vector<OutputTensor>& outputs,
                          const std::vector<TensorInfo>& target);

void require_matching_target(const std::vector<OutputTensor>& outputs,
                             const std::vector<TensorInfo>& target);

}  // namespace tensorferry
