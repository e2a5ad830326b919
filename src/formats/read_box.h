#pragma once

#include "formats/tensor.h"

namespace tensorferry {

void require_inside(const TensorInfo& tensor, const Box& box);

// Reads `box` of the tensor into `target`, in C order. Only the chunks that it touches are read,
// and each of those is checked against its checksum.
void read_box(const Tensor& tensor, const Box& box, std::byte* target, int threads, Notes& notes);

}  // namespace tensorferry
