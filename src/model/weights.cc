#include "model/weights.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/limits.h"
#include "model/family.h"

namespace tensorferry {
namespace {

constexpr const char* kExpertNumber = "{}";

std::vector<size_t> range(size_t first, size_t count) {
  std::vector<size_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

void insert_slot(Weight& weight, size_t axis, const Dim& slot) {
  weight.maxtext.stacked(axis, slot.total, slot.offset);
  weight.dims.insert(weight.dims.begin() + static_cast<std::ptrdiff_t>(axis), slot);
}

bool is_expert_axis(const Dim& dim) { return dim.is_slot && dim.logical == kExpertAxis; }

std::string expert_name(const std::string& pattern, int64_t expert) {
  return replace_all(pattern, kExpertNumber, std::to_string(expert));
}

// A few lines of config.json can ask for any number of them.
void require_few_tensors(const std::vector<Weight>& weights, Side side) {
  int64_t count = 0;
  for (const Weight& weight : weights)
    count += contains(weight.location(side).name, kExpertNumber) ? weight.experts : 1;
  if (count <= kMaxTensors) return;
  fail("the model would have {} tensors, and the limit is {}. Correct its layers or experts.",
       count, kMaxTensors);
}

}  // namespace

Dim Dim::within(int64_t whole, int64_t start) const {
  Dim part = *this;
  part.total = whole;
  part.offset = start;
  return part;
}

Dim Dim::in_groups(int64_t count, int64_t whole, int64_t start) const {
  Dim part = within(whole, start);
  part.groups = count;
  return part;
}

Dim Dim::times(int64_t each) const {
  Dim flat = *this;
  flat.size = checked_bytes({size, each}, 1, "the MaxText configuration");
  flat.unit *= each;
  return flat;
}

WeightLocation& WeightLocation::within(size_t axis, int64_t whole, int64_t start) {
  shape[axis] = whole;
  placement.origin[axis] = start;
  return *this;
}

WeightLocation& WeightLocation::interleaved(size_t axis, int64_t ways, int64_t start) {
  size_t block_rank = 0;
  for (const std::vector<size_t>& group : placement.axes) block_rank += group.size();
  placement.pitches.resize(block_rank);
  placement.pitches[placement.axes[axis].back()] = ways;
  return within(axis, ways * shape[axis], start);
}

WeightLocation& WeightLocation::stacked(size_t axis, int64_t count, int64_t index) {
  const auto at = static_cast<std::ptrdiff_t>(axis);
  shape.insert(shape.begin() + at, count);
  placement.origin.insert(placement.origin.begin() + at, index);
  placement.axes.emplace(placement.axes.begin() + at);
  return *this;
}

WeightLocation Weight::location(Side side, int64_t one) const {
  WeightLocation found = location(side);
  if (experts == 0 || found.name.empty()) return found;
  if (side == Side::kMaxText) {
    const auto axis = std::find_if(dims.begin(), dims.end(), [](const Dim& dim) {
      return is_expert_axis(dim) || dim.experts > 0;
    });
    found.placement.origin[axis - dims.begin()] = one * axis->size;
  } else if (contains(found.name, kExpertNumber)) {
    found.name = expert_name(found.name, one);
  } else {
    found.placement.origin[0] = one;
  }
  return found;
}

Dim Dim::slot(std::string logical, int64_t index, int64_t count) {
  return {std::move(logical), 1, "", false, index, count, true};
}

Weight& WeightList::add(const Names& names, const Dims& dims,
                        const std::vector<std::vector<size_t>>& hf_axes, Fold fold) {
  Weight weight{names.role,         scope_.layer, {},  {names.maxtext, {}, {}},
                {names.hf, {}, {}}, dims,         fold};
  std::vector<std::vector<size_t>>& maxtext_axes = weight.maxtext.placement.axes;
  Shape& pitches = weight.maxtext.placement.pitches;
  std::vector<std::vector<size_t>> in_hf_order;
  for (const Dim& dim : dims) {
    const size_t axis = weight.block.size();
    if (dim.experts > 0) weight.experts = dim.experts;
    if (dim.is_slot) {
      maxtext_axes.emplace_back();
      in_hf_order.emplace_back();
      if (is_expert_axis(dim)) weight.experts = dim.total;
    } else if (dim.groups > 1) {
      weight.block.insert(weight.block.end(), {dim.groups, dim.size / dim.groups});
      maxtext_axes.push_back(range(axis, 2));
      in_hf_order.push_back(range(axis, 2));
      pitches.resize(axis);
      pitches.push_back(dim.total / dim.groups);
    } else if (dim.rope && dim.size % 2 == 0) {
      // A head is pairs that rotate together. Each side has the first of each pair and then the
      // second, or else pair after pair.
      weight.block.insert(weight.block.end(), {dim.size / 2, 2});
      const std::vector<size_t> halves = {axis + 1, axis};
      in_hf_order.push_back(model_.architecture.family->hf.rope_pairs ? range(axis, 2) : halves);
      maxtext_axes.push_back(model_.form.rope_pairs ? range(axis, 2) : halves);
    } else {
      if (dim.rope && model_.form.rope_pairs) fail("head_dim={} must be even.", dim.size);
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
  if (!pitches.empty()) pitches.resize(weight.block.size());
  if (weight.experts > 0 && !contains(names.hf, kExpertNumber))
    weight.hf.stacked(0, weight.experts);
  place_in_scope(weight);
  return weights_.emplace_back(std::move(weight));
}

void WeightList::place_in_scope(Weight& weight) const {
  weight.maxtext.name.insert(0, scope_.maxtext_prefix);
  if (!scope_.in_hf) {
    weight.hf.name.clear();
  } else if (scope_.layer >= 0 && !weight.hf.name.empty()) {
    weight.hf.name.insert(0, fmt::format("model.layers.{}.", scope_.layer));
  }
  if (scope_.inner) insert_slot(weight, model_.form.scan_axis, *scope_.inner);
  if (scope_.scan) insert_slot(weight, model_.form.scan_axis, *scope_.scan);
  for (size_t axis = 0; axis < scope_.leading.size(); ++axis) {
    insert_slot(weight, axis, scope_.leading[axis]);
  }
}

void make_state(Weight& weight) {
  weight.is_state = true;
  if (weight.dims.size() < 2 || !weight.dims[1].is_slot) return;
  WeightLocation& location = weight.maxtext;
  std::swap(weight.dims[0], weight.dims[1]);
  std::swap(location.shape[0], location.shape[1]);
  std::swap(location.placement.axes[0], location.placement.axes[1]);
  std::swap(location.placement.origin[0], location.placement.origin[1]);
}

std::vector<Weight> split_experts(const std::vector<Weight>& weights) {
  std::vector<Weight> split;
  for (const Weight& weight : weights) {
    if (weight.experts == 0) split.push_back(weight);
    for (int64_t expert = 0; expert < weight.experts; ++expert) {
      Weight& one = split.emplace_back(weight);
      one.experts = 0;
      one.expert = expert;
      one.maxtext = weight.location(Side::kMaxText, expert);
      one.hf = weight.location(Side::kHf, expert);
    }
  }
  return split;
}

std::string for_any_expert(const std::string& name) {
  Strings parts = split(name, '.');
  for (size_t i = 1; i < parts.size(); ++i) {
    if (parts[i - 1] == "experts" && is_digits(parts[i])) parts[i] = kExpertNumber;
  }
  return join(parts, ".");
}

Blueprint blueprint_of(const std::vector<Weight>& weights, Side side) {
  require_few_tensors(weights, side);
  Blueprint blueprint;
  for (const Weight& weight : weights) {
    const WeightLocation& location = weight.location(side);
    if (location.name.empty() || weight.is_copy || (weight.is_state && side == Side::kMaxText))
      continue;
    const int64_t copies = contains(location.name, kExpertNumber) ? weight.experts : 1;
    for (int64_t expert = 0; expert < copies; ++expert) {
      blueprint.emplace(expert_name(location.name, expert), location.shape);
    }
  }
  return blueprint;
}

}  // namespace tensorferry
