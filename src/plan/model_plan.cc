#include "plan/model_plan.h"

#include <map>
#include <stdexcept>

#include "model/precision.h"

namespace tensorferry {

Plan plan_model(const WeightTree& tree, const Model& source, const Model& target, Side side,
                std::optional<DType> dtype) {
  const std::vector<Weight> from = weights_of(source);
  const std::vector<Weight> to = weights_of(target);
  Plan plan;
  std::map<std::string, size_t> sources;
  std::map<std::string, size_t> outputs;
  for (size_t i = 0; i < from.size(); ++i) {
    if (from.size() != to.size() || from[i].block != to[i].block) {
      throw std::logic_error("two layouts of one model disagree about " + from[i].maxtext.name);
    }
    if (to[i].is_copy && side == Side::kMaxText) continue;
    Arithmetic arithmetic;
    if (side != tree.side)
      arithmetic = side == Side::kHf ? from[i].fold.to_hf : to[i].fold.to_maxtext;

    for (int64_t expert = 0; expert < std::max<int64_t>(from[i].experts, 1); ++expert) {
      WeightLocation old_location = from[i].location(tree.side, expert);
      WeightLocation new_location = to[i].location(side, expert);
      const Tensor* tensor = tree.find(old_location.name);
      if (tensor == nullptr && from[i].is_copy) continue;
      const size_t input = sources.emplace(old_location.name, sources.size()).first->second;
      if (input == plan.sources.size()) plan.sources.push_back(*tensor);
      const size_t output = outputs.emplace(new_location.name, outputs.size()).first->second;
      const DType type = output_dtype(*tensor, dtype);
      if (output == plan.outputs.size()) {
        plan.outputs.push_back({{new_location.name, type, new_location.shape}, {}});
        plan.moves.emplace_back();
      }
      // Layers of unlike types can share a stack only in one that holds them all.
      plan.outputs[output].dtype = common_type(plan.outputs[output].dtype, type);
      plan.moves[output].push_back({input, to[i].block, std::move(old_location.placement),
                                    std::move(new_location.placement), arithmetic});
    }
  }
  return plan;
}

Plan plan_copy(std::vector<Tensor> tensors, std::optional<DType> dtype) {
  Plan plan;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    const DType type = output_dtype(tensor, dtype);
    const Placement whole = Placement::identity(tensor.shape.size());
    plan.outputs.push_back({{tensor.name, type, tensor.shape}, {}});
    plan.moves.push_back({{i, tensor.shape, whole, whole, {}}});
  }
  plan.sources = std::move(tensors);
  return plan;
}

}  // namespace tensorferry
