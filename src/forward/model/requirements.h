#pragma once

#include "forward/backends/backend.h"

// How the model code says that shapes do not fit. Each throws a ShapeError.
namespace tensorferry {

inline constexpr const char* kOtherSizes =
    "The checkpoint mixes tensors of different sizes. Convert again.";

// Runs one operation, and says which it was if it does not fit.
template <typename Work>
auto operation(const std::string& name, int64_t layer, Work work) {
  try {
    return work();
  } catch (ShapeError& shape_error) {
    if (shape_error.operation.empty()) {
      shape_error.operation = replace_all(name, "_", " ");
      shape_error.layer = layer;
    }
    throw;
  }
}

void require(bool fits, const std::string& code, const std::string& message,
             const std::string& fix = kOtherSizes);
void require_equal(const Shape& given, const Shape& needed, const Param& param);
void require_alike(const Value& a, const Value& b, const char* what);

}  // namespace tensorferry
