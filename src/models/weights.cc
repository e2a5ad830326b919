#include "models/weights.h"

#include <numeric>

#include "base/error.h"
#include "models/family.h"

namespace tensorferry {
namespace {

std::vector<size_t> range(size_t first, size_t count) {
  std::vector<size_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

}  // namespace

Dim Dim::within(int64_t whole, int64_t start) const {
  Dim part = *this;
  part.total = whole;
  part.offset = start;
  return part;
}

Dim Dim::slot(std::string logical, int64_t index, int64_t count) {
  return {std::move(logical), 1, "", false, index, count, true};
}

void WeightList::enter_layer(int64_t layer, LayerSlot slot) {
  layer_ = layer;
  slot_ = std::move(slot);
}

void WeightList::kernel(const Names& names, const Dims& inputs, const Dims& outputs, Fold fold) {
  Dims dims = inputs;
  dims.insert(dims.end(), outputs.begin(), outputs.end());
  add(names, dims, {range(inputs.size(), outputs.size()), range(0, inputs.size())}, fold);
}

void WeightList::vector(const Names& names, const Dims& dims, Fold fold) {
  add(names, dims, {range(0, dims.size())}, fold);
}

void WeightList::table(const Names& names, const Dim& rows, const Dim& columns, Fold fold) {
  add(names, {rows, columns}, {{0}, {1}}, fold);
}

void WeightList::add(const Names& names, const Dims& dims,
                     const std::vector<std::vector<size_t>>& hf_axes, Fold fold) {
  Weight weight{names.role, layer_, {}, {names.maxtext, {}, {}}, {names.hf, {}, {}}, dims, fold};
  std::vector<std::vector<size_t>> in_hf_order;
  for (const Dim& dim : dims) {
    const size_t axis = weight.block.size();
    if (dim.is_slot) {
      weight.maxtext.placement.axes.emplace_back();
      in_hf_order.emplace_back();
    } else if (dim.rotary && model_.form.rotary_pairs) {
      if (dim.size % 2 != 0) fail("head_dim={} must be even.", dim.size);
      // Hugging Face has the first of each pair, then the second; MaxText has pair after pair.
      weight.block.insert(weight.block.end(), {dim.size / 2, 2});
      weight.maxtext.placement.axes.push_back({axis, axis + 1});
      in_hf_order.push_back({axis + 1, axis});
    } else {
      weight.block.push_back(dim.size);
      weight.maxtext.placement.axes.push_back({axis});
      in_hf_order.push_back({axis});
    }
    weight.maxtext.placement.origin.push_back(dim.offset);
    weight.maxtext.shape.push_back(dim.total > 0 ? dim.total : dim.size);
  }
  for (const std::vector<size_t>& group : hf_axes) {
    std::vector<size_t>& axes = weight.hf.placement.axes.emplace_back();
    int64_t& extent = weight.hf.shape.emplace_back(1);
    for (const size_t dim : group) {
      axes.insert(axes.end(), in_hf_order[dim].begin(), in_hf_order[dim].end());
      extent *= dims[dim].size;
    }
    weight.hf.placement.origin.push_back(0);
  }
  if (layer_ >= 0) place_in_layer(weight);
  weights_.push_back(std::move(weight));
}

void WeightList::place_in_layer(Weight& weight) const {
  const MaxTextForm& form = model_.form;
  Home& home = weight.maxtext;
  weight.hf.name = fmt::format("model.layers.{}.{}", layer_, weight.hf.name);
  home.name =
      fmt::format("decoder.{}.{}", form.scanned ? slot_.scanned : slot_.unscanned, home.name);
  if (!form.scanned || slot_.stacked == 0) return;
  const auto at = static_cast<std::ptrdiff_t>(form.scan_axis);
  home.shape.insert(home.shape.begin() + at, slot_.stacked);
  home.placement.origin.insert(home.placement.origin.begin() + at, slot_.index);
  home.placement.axes.emplace(home.placement.axes.begin() + at);
  weight.dims.insert(weight.dims.begin() + at,
                     Dim::slot(slot_.logical, slot_.index, slot_.stacked));
}

std::vector<Weight> weights_of(const Model& model) {
  const Family& family = *model.architecture.family;
  WeightList list(model);
  family.describe_ends(list);
  for (int64_t layer = 0; layer < model.architecture.layers; ++layer) {
    list.enter_layer(layer, family.slot(model.architecture, layer));
    family.describe_layer(list, layer);
  }
  return list.take();
}

Blueprint blueprint_of(const std::vector<Weight>& weights, Side side) {
  Blueprint blueprint;
  for (const Weight& weight : weights)
    blueprint.emplace(weight.home(side).name, weight.home(side).shape);
  return blueprint;
}

}  // namespace tensorferry
