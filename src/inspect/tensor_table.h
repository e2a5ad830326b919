#pragma once

#include <string>
#include <vector>

#include "formats/tensor.h"

namespace tensorferry {

// A table with one row for tensors that differ only in their numbers: layers.{0..27}.mlp.
std::string format_tensor_table(const std::vector<TensorInfo>& tensors);

}  // namespace tensorferry
