#include "formats/quantized/block_scales.h"

#include <algorithm>

#include "formats/read_box.h"
#include "kernels/quantize.h"

namespace tensorferry {
namespace {

// A layer's kernels take turns, so that many tensors are kept whatever their size.
constexpr size_t kLeastCachedScales = 3;
constexpr int64_t kCachedScaleBytes = 32 * kMiB;

std::vector<float> read_scales(const Tensor& scales, const Box& box) {
  std::vector<std::byte> stored(box.count() * size_of(scales.dtype));
  Notes said_when_planned;
  read_box(scales, box, stored.data(), 1, said_when_planned);
  std::vector<float> values(box.count());
  widen(stored.data(), scales.dtype == DType::kUInt8 ? DType::kFloat8E8M0 : scales.dtype,
        values.data(), box.count());
  return values;
}

void swap_last_two(Shape& shape) { std::swap(shape.back(), shape[shape.size() - 2]); }

}  // namespace

std::string_view name_of(Coding coding) {
  constexpr std::array<std::string_view, 4> kNames = {"FP8", "int4", "FP4", "MXFP4"};
  return kNames.at(static_cast<size_t>(coding));
}

ScaleValues ScaleCache::read(const Tensor& scales) {
  const std::lock_guard lock(mutex_);
  const auto found =
      std::ranges::find_if(held_, [&](const auto& entry) { return entry.first == scales.storage; });
  if (found != held_.end()) {
    held_.splice(held_.begin(), held_, found);
    return found->second;
  }
  const Box whole = Box::whole(scales.shape);
  held_.emplace_front(
      scales.storage,
      ScaleValues{whole, std::make_shared<std::vector<float>>(read_scales(scales, whole))});
  int64_t count = 0;
  for (const auto& entry : held_) count += entry.second.blocks.count();
  while (held_.size() > kLeastCachedScales &&
         count * size_of(DType::kFloat32) > kCachedScaleBytes) {
    count -= held_.back().second.blocks.count();
    held_.pop_back();
  }
  return held_.front().second;
}

ScaleValues BlockScales::read(const Box& elements) const {
  if (cache) return cache->read(tensor);
  const Box blocks = blocks_of(elements, block);
  if (!is_transposed)
    return {blocks, std::make_shared<std::vector<float>>(read_scales(tensor, blocks))};
  Box stored = blocks;
  swap_last_two(stored.start);
  swap_last_two(stored.size);
  Shape strides = c_strides(stored.size);
  swap_last_two(strides);
  auto values = std::make_shared<std::vector<float>>(blocks.count());
  strided_copy(blocks.size, reinterpret_cast<const std::byte*>(read_scales(tensor, stored).data()),
               strides, reinterpret_cast<std::byte*>(values->data()), c_strides(blocks.size),
               sizeof(float));
  return {blocks, values};
}

}  // namespace tensorferry
