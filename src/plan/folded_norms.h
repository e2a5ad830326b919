#pragma once

#include "weight_tree/weight_tree.h"

namespace tensorferry {

// MaxText has a learnt scale in some norms that have none in Hugging Face's model.

// The kernels of a MaxText tree that follow such a norm, by name, each multiplied by its scale as
// it is read. Refuses a kernel whose scale is missing or does not fit it.
std::map<std::string, Tensor> kernels_with_folded_norms(const WeightTree& tree,
                                                        const std::vector<Weight>& weights);

// What such a scale starts as.
Tensor tensor_of_ones(const TensorInfo& info);

}  // namespace tensorferry
