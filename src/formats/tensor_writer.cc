#include "formats/tensor_writer.h"

namespace tensorferry {

int64_t OutputTensor::first_byte(const Box& box) const {
  return first_element(box, shape) * size_of(dtype);
}

}  // namespace tensorferry
