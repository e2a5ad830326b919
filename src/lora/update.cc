#include "lora/update.h"

#include <algorithm>

#include "base/error.h"

namespace tensorferry {

Weight expert_of(const Weight& all, int64_t expert) {
  Weight one = all;
  one.maxtext = all.location(Side::kMaxText, expert);
  one.hf = all.location(Side::kHf, expert);
  one.experts = 0;
  one.expert = expert;
  return one;
}

WeightIndex::WeightIndex(const Model& model) {
  for (Weight& weight : weights_of(model)) {
    const WeightKey key = WeightKey::of(weight);
    weights_.try_emplace(key, std::move(weight));
  }
}

std::optional<Weight> WeightIndex::find(const WeightKey& key) const {
  const auto found = weights_.find({key.layer, key.role});
  if (found == weights_.end() || key.expert >= found->second.experts) return std::nullopt;
  return key.expert < 0 ? found->second : expert_of(found->second, key.expert);
}

Arithmetic LoraUpdate::fold_for(const Weight& kernel, Side side) const {
  if (side == trained_on) return {};
  return side == Side::kHf ? kernel.fold.to_hf : kernel.fold.to_maxtext;
}

Factor factor_layout(const Shape& block, const WeightLocation& kernel, const FactorAxes& axes,
                     int64_t rank) {
  Factor factor{{}, Shape(block.size(), 1), {{}, {}, Shape(block.size() + 1, 0)}};
  factor.block.push_back(rank);
  Placement& placement = factor.placement;
  const Shape steps = kernel.placement.block_strides(block, Shape(kernel.shape.size(), 1));
  for (const std::vector<size_t>& flattened : axes) {
    std::vector<size_t>& group = placement.axes.emplace_back();
    int64_t& origin = placement.origin.emplace_back(0);
    int64_t& extent = factor.tensor.shape.emplace_back(1);
    for (auto axis = flattened.rbegin(); axis != flattened.rend(); ++axis) {
      if (*axis == kRankAxis) {
        group.insert(group.begin(), block.size());
        placement.pitches.back() = std::exchange(extent, extent * rank);
        continue;
      }
      const std::vector<size_t>& parts = kernel.placement.axes[*axis];
      group.insert(group.begin(), parts.begin(), parts.end());
      for (const size_t part : parts) {
        factor.block[part] = block[part];
        placement.pitches[part] = extent * steps[part];
      }
      origin += extent * kernel.placement.origin[*axis];
      extent *= kernel.shape[*axis];
    }
  }
  // A placement that leaves no gaps has no pitches.
  const Placement packed{placement.axes, placement.origin, {}};
  const Shape ones(axes.size(), 1);
  if (packed.block_strides(factor.block, ones) == placement.pitches) placement = packed;
  return factor;
}

Factor stored_factor(const Tensor& tensor, const Path& path, const Shape& block,
                     const WeightLocation& kernel, const FactorAxes& axes, int64_t rank) {
  Factor factor = factor_layout(block, kernel, axes, rank);
  if (tensor.shape != factor.tensor.shape) {
    fail(
        "the LoRA factor {} in {} is {}, but the base's {} of {} at rank {} needs {}. Check that "
        "the adapter was trained on this base, with these sizes.",
        tensor.name, path.string(), format_shape(tensor.shape), kernel.name,
        format_shape(kernel.shape), rank, format_shape(factor.tensor.shape));
  }
  factor.tensor = tensor;
  return factor;
}

Shape offsets_along(const Box& part, const std::vector<size_t>& axes, const Shape& strides,
                    int64_t first) {
  Shape offsets = {first};
  for (const size_t axis : axes) {
    Shape longer;
    longer.reserve(offsets.size() * part.size[axis]);
    for (const int64_t outer : offsets) {
      for (int64_t i = part.start[axis]; i < part.end(axis); ++i)
        longer.push_back(outer + i * strides[axis]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

}  // namespace tensorferry
