#pragma once

#include <optional>
#include <string_view>

#include "formats/tensor.h"

namespace tensorferry {

// Router biases, decay rates and tables of ids. Rounding these changes which expert a token reaches
// or what a layer remembers, so they are never narrowed. Takes a name of either side.
bool keeps_precision(std::string_view name);
// Of those, the ones that decide between experts at margins finer than bfloat16 can hold.
bool decides_experts(std::string_view name);

// The type that `tensor` is written in when `wanted` is asked for.
DType output_dtype(const TensorInfo& tensor, std::optional<DType> wanted);

}  // namespace tensorferry
