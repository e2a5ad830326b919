#pragma once

#include "formats/tensor.h"

// Questions about the values of an adapter's own tensors, which are floats.
namespace tensorferry {

bool have_equal_values(const Tensor& x, const Tensor& y);
// Of two factors, which are read whole.
bool is_transpose(const Tensor& x, const Tensor& y);

}  // namespace tensorferry
