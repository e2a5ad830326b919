#include "forward/backends/backend.h"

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

Param Param::of_expert(int64_t expert) const {
  Param one = *this;
  one.experts = 0;
  one.expert_tensors = {};
  if (expert_tensors.empty()) {
    one.box.start[expert_axis] = expert * expert_extent;
    one.box.size[expert_axis] = expert_extent;
    one.stacking_axes.push_back(expert_axis);
  } else {
    one.tensor = expert_tensors[expert];
  }
  return one;
}

}  // namespace tensorferry
