#pragma once

#include "formats/tensor.h"

// A file may hold thousands of tensors or chunks. These ask for its size once.
namespace tensorferry {

// As `require_present` of each tensor.
void require_all_present(const std::vector<Tensor>& tensors, Notes& notes);

// As `require_whole` of each value that is not absent.
void require_all_whole(const std::vector<Extent>& values, std::string_view owner);

}  // namespace tensorferry
