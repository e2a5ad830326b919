#include "models/weights.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace tensorferry {
namespace {

constexpr const char* kExpertAxis = "exp";

std::vector<size_t> range(size_t first, size_t count) {
  std::vector<size_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

void insert_slot(Weight& weight, size_t axis, const Dim& slot) {
  Home& home = weight.maxtext;
  const auto at = static_cast<std::ptrdiff_t>(axis);
  home.shape.insert(home.shape.begin() + at, slot.total);
  home.placement.origin.insert(home.placement.origin.begin() + at, slot.offset);
  home.placement.axes.emplace(home.placement.axes.begin() + at);
  weight.dims.insert(weight.dims.begin() + at, slot);
}

bool is_expert_axis(const Dim& dim) { return dim.is_slot && dim.logical == kExpertAxis; }

std::string expert_name(const std::string& pattern, int64_t expert) {
  return replace_all(pattern, "{}", std::to_string(expert));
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

Dim WeightList::experts_dim() const {
  Dim dim = Dim::slot(kExpertAxis, 0, architecture().experts->count);
  dim.setting = "num_experts";
  return dim;
}

void WeightList::kernel(const Names& names, const Dims& inputs, const Dims& outputs, Fold fold) {
  Dims dims = inputs;
  dims.insert(dims.end(), outputs.begin(), outputs.end());
  add(names, dims, {range(inputs.size(), outputs.size()), range(0, inputs.size())}, fold);
  weights_.back().input_dims = inputs.size() - (weights_.back().experts > 0 ? 1 : 0);
}

void WeightList::vector(const Names& names, const Dims& dims, Fold fold) {
  add(names, dims, {range(0, dims.size())}, fold);
}

void WeightList::table(const Names& names, const Dim& rows, const Dim& columns, Fold fold) {
  add(names, {rows, columns}, {{0}, {1}}, fold);
}

void WeightList::add(const Names& names, const Dims& dims,
                     const std::vector<std::vector<size_t>>& hf_axes, Fold fold) {
  Weight weight{names.role,         scope_.layer, {},  {names.maxtext, {}, {}},
                {names.hf, {}, {}}, dims,         fold};
  std::vector<std::vector<size_t>>& maxtext_axes = weight.maxtext.placement.axes;
  std::vector<std::vector<size_t>> in_hf_order;
  for (const Dim& dim : dims) {
    const size_t axis = weight.block.size();
    if (dim.is_slot) {
      maxtext_axes.emplace_back();
      in_hf_order.emplace_back();
      if (is_expert_axis(dim)) weight.experts = dim.total;
    } else if (dim.rotary && dim.size % 2 == 0) {
      // A head is pairs that rotate together. Hugging Face has the first of each pair, then the
      // second; MaxText has that too, or pair after pair.
      weight.block.insert(weight.block.end(), {dim.size / 2, 2});
      in_hf_order.push_back({axis + 1, axis});
      maxtext_axes.push_back(model_.form.rotary_pairs ? range(axis, 2) : in_hf_order.back());
    } else {
      if (dim.rotary && model_.form.rotary_pairs) fail("head_dim={} must be even.", dim.size);
      weight.block.push_back(dim.size);
      maxtext_axes.push_back({axis});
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
  place_in_scope(weight);
  weights_.push_back(std::move(weight));
}

void WeightList::place_in_scope(Weight& weight) const {
  weight.maxtext.name.insert(0, scope_.maxtext_prefix);
  if (!scope_.in_hf) {
    weight.hf.name.clear();
  } else if (scope_.layer >= 0 && !weight.hf.name.empty()) {
    weight.hf.name.insert(0, fmt::format("model.layers.{}.", scope_.layer));
  }
  if (scope_.scan) insert_slot(weight, model_.form.scan_axis, *scope_.scan);
  for (size_t axis = 0; axis < scope_.leading.size(); ++axis) {
    insert_slot(weight, axis, scope_.leading[axis]);
  }
}

std::vector<Weight> split_experts(const std::vector<Weight>& weights) {
  std::vector<Weight> split;
  for (const Weight& weight : weights) {
    if (weight.experts == 0) split.push_back(weight);
    const size_t axis =
        std::find_if(weight.dims.begin(), weight.dims.end(), is_expert_axis) - weight.dims.begin();
    for (int64_t expert = 0; expert < weight.experts; ++expert) {
      Weight& one = split.emplace_back(weight);
      one.experts = 0;
      one.expert = one.maxtext.placement.origin[axis] = expert;
      one.hf.name = expert_name(weight.hf.name, expert);
    }
  }
  return split;
}

Blueprint blueprint_of(const std::vector<Weight>& weights, Side side) {
  Blueprint blueprint;
  for (const Weight& weight : weights) {
    const Home& home = weight.home(side);
    if (home.name.empty()) continue;
    const int64_t copies = side == Side::kHf ? std::max<int64_t>(weight.experts, 1) : 1;
    for (int64_t expert = 0; expert < copies; ++expert) {
      blueprint.emplace(expert_name(home.name, expert), home.shape);
    }
  }
  return blueprint;
}

}  // namespace tensorferry
