#pragma once

#include "forward/backends/backend.h"

// How the model code says that shapes do not fit. Each throws a Misfit.
namespace tensorferry {

inline constexpr const char* kOtherSizes =
    "The checkpoint mixes tensors of different sizes. Convert again.";

// Runs one operation, and says which it was if it does not fit.
template <typename Work>
auto operation(const std::string& name, int64_t layer, Work work) {
  try {
    return work();
  } catch (Misfit& misfit) {
    if (misfit.operation.empty()) {
      misfit.operation = replace_all(name, "_", " ");
      misfit.layer = layer;
    }
    throw;
  }
}

void require(bool fits, const std::string& code, const std::string& message,
             const std::string& fix = kOtherSizes);
void require_equal(const Shape& given, const Shape& needed, const Param& param);
void require_alike(const Value& a, const Value& b, const char* what);

}  // namespace tensorferry
