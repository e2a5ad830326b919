#include "forward/backend.h"

namespace tensorferry {

Value Value::with_features(const Shape& features) const {
  Value result{{shape[0], shape[1]}, memory};
  result.shape.insert(result.shape.end(), features.begin(), features.end());
  return result;
}

Param Param::output_range(int64_t start, int64_t count) const {
  Param part = *this;
  part.box.start[output_axis] += start;
  part.box.size[output_axis] = count;
  part.outputs = {count};
  return part;
}

Value Backend::rearrange(const Value& /*x*/, const Shape& /*features*/) {
  throw std::logic_error("this back end has no latent attention");
}

Value Backend::run_experts(const Value& /*x*/, const RoutedExperts& /*experts*/) {
  throw std::logic_error("this back end has no experts");
}

}  // namespace tensorferry
