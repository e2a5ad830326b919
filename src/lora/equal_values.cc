#include "lora/equal_values.h"

#include "base/units.h"
#include "formats/read_box.h"
#include "kernels/cast.h"

namespace tensorferry {
namespace {

std::vector<float> floats_in(const Tensor& tensor, const Box& box) {
  std::vector<std::byte> stored(box.count() * size_of(tensor.dtype));
  Notes unheard;
  read_box(tensor, box, stored.data(), 1, unheard);
  std::vector<float> values(box.count());
  widen(stored.data(), tensor.dtype, values.data(), box.count());
  return values;
}

}  // namespace

bool have_equal_values(const Tensor& x, const Tensor& y) {
  if (x.shape != y.shape) return false;
  if (x.storage == y.storage) return true;
  const Grid slabs(x.shape, contiguous_slab(x.shape, 256 * kKiB));
  for (int64_t slab = 0; slab < slabs.size(); ++slab) {
    if (floats_in(x, slabs.box(slab)) != floats_in(y, slabs.box(slab))) return false;
  }
  return true;
}

bool is_transpose(const Tensor& x, const Tensor& y) {
  if (x.shape != Shape{y.shape[1], y.shape[0]}) return false;
  const std::vector<float> ours = floats_in(x, Box::whole(x.shape));
  const std::vector<float> theirs = floats_in(y, Box::whole(y.shape));
  for (int64_t i = 0; i < std::ssize(ours); ++i) {
    if (ours[i] != theirs[i % x.shape[1] * x.shape[0] + i / x.shape[1]]) return false;
  }
  return true;
}

}  // namespace tensorferry
