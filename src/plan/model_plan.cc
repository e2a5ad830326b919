#include "plan/model_plan.h"

#include <algorithm>
#include <map>
#include <stdexcept>
#include <unordered_map>

#include "base/limits.h"
#include "model/blocks/embedding.h"
#include "model/precision.h"
#include "plan/folded_norms.h"

namespace tensorferry {

namespace {

// What fills the place of a weight that MaxText never uses, where the source has nothing there.
const Weight& donor_of(const Weight& filler, const std::vector<Weight>& weights) {
  return *std::find_if(weights.begin(), weights.end(), [&](const Weight& weight) {
    return weight.layer == filler.donor_layer && weight.role == filler.role;
  });
}

}  // namespace

Plan plan_model(const WeightTree& tree, const Model& source, const Model& target, Side side,
                std::optional<DType> dtype) {
  const std::vector<Weight> from = weights_of(source);
  const std::vector<Weight> to = weights_of(target);
  std::map<std::string, Tensor> computed;
  if (side != tree.side) computed = kernels_with_folded_norms(tree, from);
  int64_t moves = 0;
  for (const Weight& weight : from) moves += std::max<int64_t>(weight.experts, 1);
  require_at_most(moves, kMaxTensors, "weights", tree.checkpoint.path.native());
  Plan plan;
  std::unordered_map<const Tensor*, size_t> sources;
  std::unordered_map<std::string, size_t> outputs;
  // Lists that grow would hold up to three times the memory on the way.
  plan.sources.reserve(tree.tensors.size() + tree.vision.size() + computed.size());
  sources.reserve(plan.sources.capacity());
  if (side == Side::kHf) {
    plan.outputs.reserve(moves);
    plan.moves.reserve(moves);
    outputs.reserve(moves);
  }
  for (size_t i = 0; i < from.size(); ++i) {
    if (from.size() != to.size() || from[i].block != to[i].block) {
      throw std::logic_error("two layouts of one model disagree about " + from[i].maxtext.name);
    }
    if (to[i].is_copy && side == Side::kMaxText) continue;
    if (!to[i].needs_hf_tensor() && to[i].location(side).name.empty()) continue;
    Arithmetic arithmetic;
    if (side != tree.side)
      arithmetic = side == Side::kHf ? from[i].fold.to_hf : to[i].fold.to_maxtext;
    const bool is_absent = from[i].location(tree.side).name.empty();
    const Weight& origin = is_absent && from[i].donor_layer ? donor_of(from[i], from) : from[i];

    for (int64_t expert = 0; expert < std::max<int64_t>(from[i].experts, 1); ++expert) {
      WeightLocation old_location = origin.location(tree.side, expert);
      WeightLocation new_location = to[i].location(side, expert);
      if (is_absent && origin.is_folded_norm) {
        old_location.name = "ones " + format_shape(origin.block);
        const TensorInfo ones{old_location.name, tree.find(kHfFinalNorm)->dtype,
                              old_location.shape};
        if (!computed.contains(ones.name)) computed.emplace(ones.name, tensor_of_ones(ones));
      }
      const auto own = computed.find(old_location.name);
      const Tensor* tensor = own != computed.end() ? &own->second : tree.find(old_location.name);
      if (tensor == nullptr && from[i].is_copy) continue;
      const size_t input = sources.try_emplace(tensor, sources.size()).first->second;
      if (input == plan.sources.size()) plan.sources.push_back(*tensor);
      const size_t output = outputs.try_emplace(new_location.name, outputs.size()).first->second;
      const DType type = output_dtype(*tensor, dtype);
      if (output == plan.outputs.size()) {
        plan.outputs.push_back(
            {{std::move(new_location.name), type, std::move(new_location.shape)}, {}});
        plan.moves.emplace_back();
      }
      // Layers of unlike types can share a stack only in one that holds them all.
      plan.outputs[output].dtype = common_type(plan.outputs[output].dtype, type);
      plan.moves[output].push_back({input, to[i].block, std::move(old_location.placement),
                                    std::move(new_location.placement), arithmetic});
    }
  }
  for (std::vector<Move>& each : plan.moves) each.shrink_to_fit();
  return plan;
}

Plan plan_copy(std::vector<Tensor> tensors, std::optional<DType> dtype) {
  Plan plan;
  add_copies(std::move(tensors), dtype, plan);
  return plan;
}

void add_copies(std::vector<Tensor> tensors, std::optional<DType> dtype, Plan& plan) {
  for (Tensor& tensor : tensors) {
    const Placement whole = Placement::identity(tensor.shape.size());
    plan.outputs.push_back({{tensor.name, output_dtype(tensor, dtype), tensor.shape}, {}});
    plan.moves.push_back({{plan.sources.size(), tensor.shape, whole, whole, {}}});
    plan.sources.push_back(std::move(tensor));
  }
}

}  // namespace tensorferry
