#include "forward/model/requirements.h"

namespace tensorferry {

void require_equal(const Shape& given, const Shape& needed, const Param& param) {
  if (given == needed) return;
  throw ShapeError(
      "shape-mismatch",
      fmt::format("{} is {}, for features of {}, but is given {}", param.tensor->name,
                  format_shape(param.tensor->shape), format_shape(needed), format_shape(given)),
      kOtherSizes, param.tensor->name);
}

void require(bool fits, const std::string& code, const std::string& message,
             const std::string& fix) {
  if (!fits) throw ShapeError(code, message, fix);
}

void require_alike(const Value& a, const Value& b, const char* what) {
  require(a.shape == b.shape, "shape-mismatch",
          fmt::format("{} are {} and {}", what, format_shape(a.shape), format_shape(b.shape)));
}

}  // namespace tensorferry
