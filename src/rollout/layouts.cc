#include "rollout/layouts.h"

#include <algorithm>

#include "base/error.h"
#include "model/family.h"
#include "model/hf_names.h"

namespace tensorferry {

SourceNumbers::SourceNumbers(const WeightTree& tree) {
  for (const auto* part : {&tree.tensors, &tree.vision}) {
    for (const auto& [name, tensor] : *part) tensors_.push_back(tensor);
  }
  std::sort(tensors_.begin(), tensors_.end(),
            [](const Tensor& a, const Tensor& b) { return natural_less(a.name, b.name); });
  for (const Tensor& tensor : tensors_) numbers_.emplace(tensor.name, numbers_.size());
}

PlannedTensor LayoutContext::imported(const Weight& weight) const {
  PlannedTensor planned{weight.maxtext.shape, {}};
  for (const WeightKey& key : source.fused_with.at(weight.maxtext.name)) {
    for (const Weight& part : split_experts({source.stored.at(key)})) {
      planned.moves.push_back({numbers.of(*source.tree.find(part.hf.name)), part.block,
                               part.hf.placement, part.maxtext.placement, part.fold.to_maxtext});
    }
  }
  return planned;
}

PlannedTensor LayoutContext::layer_of(const Weight& weight, const Weight& unscanned) const {
  if (source.tree.side != Side::kMaxText) return imported(weight);
  const Tensor& tensor = *source.tensor_of(weight);
  Move move{numbers.of(tensor)};
  for (size_t axis = 0; axis < weight.dims.size(); ++axis) {
    const bool counts_layers = is_layer_axis(weight.dims[axis], unscanned);
    move.from.origin.push_back(counts_layers ? weight.dims[axis].offset : 0);
    move.from.axes.emplace_back();
    if (counts_layers) continue;
    // Samplers have flat experts on an axis of their own.
    const int64_t experts = weight.dims[axis].experts;
    if (experts > 0) {
      move.from.axes.back().push_back(move.block.size());
      move.block.push_back(experts);
    }
    move.from.axes.back().push_back(move.block.size());
    move.block.push_back(tensor.shape[axis] / std::max<int64_t>(experts, 1));
  }
  move.to = Placement::identity(move.block.size());
  return {move.block, {move}};
}

std::map<std::string, PlannedTensor> planned_hf_tensors(const LayoutContext& context,
                                                        const std::vector<Weight>& weights) {
  if (const Family& family = *context.source.model.architecture.family; !family.converts()) {
    fail("tensorferry knows only MaxText's tensors for {}. Use the direct target.", family.title);
  }
  const bool is_folded = context.source.tree.side == Side::kMaxText;
  std::map<std::string, PlannedTensor> planned_tensors;
  for (const Weight& weight : weights) {
    const Tensor* tensor = context.source.tensor_of(weight);
    if (tensor == nullptr || !weight.needs_hf_tensor()) continue;
    if (weight.hf.name.empty()) {
      fail(
          "there is no target for {}: only MaxText has it. Use the direct target, or leave it out "
          "of the source{}.",
          tensor->name, contains(tensor->name, "vision") ? " with use_multimodal=false" : "");
    }
    PlannedTensor& planned = planned_tensors[weight.hf.name];
    planned.shape = weight.hf.shape;
    planned.moves.push_back({context.numbers.of(*tensor), weight.block,
                             context.source.location_of(weight).placement, weight.hf.placement,
                             is_folded ? weight.fold.to_hf : Arithmetic{}});
  }
  // Where several tensors make one, a missing part would silently be zeros.
  for (const Weight& weight : weights) {
    if (context.source.tensor_of(weight) != nullptr || !planned_tensors.contains(weight.hf.name))
      continue;
    fail("{} also needs {}, which the source lacks. Give all of its parts, or none.",
         weight.hf.name, weight.maxtext.name);
  }
  return planned_tensors;
}

std::string exported_name(const Architecture& a, const std::string& name) {
  const std::string published = published_name(*a.family, name);
  return a.vision ? multimodal_name(*a.family, published) : published;
}

std::vector<ShardStack> hf_layout(const LayoutContext& context) {
  std::vector<ShardStack> stacks;
  const Architecture& a = context.source.model.architecture;
  const std::vector<Weight> weights = split_experts(weights_of(context.source.model));
  std::map<std::string_view, const Weight*> by_name;
  for (const Weight& weight : weights) by_name.emplace(weight.hf.name, &weight);
  for (auto& [name, planned] : planned_hf_tensors(context, weights)) {
    stacks.push_back({exported_name(a, name), 0, {{std::move(planned)}}});
    stacks.back().weight = {by_name.at(name)->layer, by_name.at(name)->role};
  }
  return stacks;
}

}  // namespace tensorferry
