#include "lora/tunix_factors.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "model/blocks/lora_factors.h"
#include "model/family.h"

namespace tensorferry {
namespace {

struct QwixAxes {
  FactorAxes a;
  FactorAxes b = {{kRankAxis}};
};

// Qwix gives A the axes that the einsum contracts and then the rank, and B the rank and then the
// others. So fused keys and values share one A.
QwixAxes qwix_axes(const Weight& kernel, const Weight& in_hf) {
  const std::vector<size_t>& inputs = in_hf.hf.placement.axes.back();
  const auto& groups = kernel.hf.placement.axes;
  QwixAxes axes;
  for (size_t axis = 0; axis < groups.size(); ++axis) {
    // The axis of a lone head may be made of nothing.
    const bool is_input = groups[axis].empty() ? kernel.role.kind == Role::kOut
                                               : std::ranges::count(inputs, groups[axis][0]) > 0;
    (is_input ? axes.a : axes.b).push_back({axis});
  }
  axes.a.push_back({kRankAxis});
  return axes;
}

[[noreturn]] void refuse_unplaced(const Adapter& adapter, const std::string& name,
                                  const std::vector<Weight>& weights, const Model& base) {
  const std::string& stored = adapter.factors.at(name).name;
  const std::string adapted = name.substr(0, name.size() - std::string_view(kLoraA).size());
  if (std::ranges::any_of(weights, [&](const Weight& one) { return one.hf.name == adapted; })) {
    fail(
        "{} in {} adapts {}, which is no plain kernel and cannot take the factors in. Train with a "
        "module_path that does not match it.",
        stored, adapter.path.string(), adapted);
  }
  fail(
      "the LoRA factor {} in {} belongs to no kernel of this {} with {}. Give the model that the "
      "adapter was trained on as --base.",
      stored, adapter.path.string(), base.architecture.family->title,
      count_of(base.architecture.depth(), "layer"));
}

}  // namespace

std::vector<LoraUpdate> tunix_updates(const Adapter& adapter, const Model& base) {
  Model model{Settings(), base.architecture};
  model.architecture.mtp_layers = 0;
  model.form.vocab_rows = base.architecture.vocab;
  const std::vector<Weight> in_hf = weights_of(model);
  model.variant.is_tunix = true;
  const std::vector<Weight> kernels = weights_of(model);
  std::vector<LoraUpdate> updates;
  std::set<std::string> placed;
  for (size_t i = 0; i < kernels.size(); ++i) {
    const Weight& kernel = kernels[i];
    const std::string& name = kernel.hf.name;
    if (kernel.input_dims == 0 || kernel.experts > 0 || !adapter.factors.contains(name + kLoraA))
      continue;
    const QwixAxes axes = qwix_axes(kernel, in_hf[i]);
    const auto factor = [&](const char* ending, const FactorAxes& along) {
      placed.insert(name + ending);
      return stored_factor(adapter.factors.at(name + ending), adapter.path, kernel.block, kernel.hf,
                           along, adapter.rank);
    };
    updates.push_back({WeightKey::of(kernel), factor(kLoraA, axes.a), factor(kLoraB, axes.b)});
  }
  for (const auto& [name, tensor] : adapter.factors) {
    if (!placed.contains(name)) refuse_unplaced(adapter, name, kernels, base);
  }
  for (LoraUpdate& update : updates) {
    update.scale = adapter.scale();
    // Tunix divides this kernel by that root before Qwix adds to its product.
    if (update.weight.role == Role::kPerLayerModelProjection)
      update.scale *= std::sqrt(base.architecture.embed);
  }
  return updates;
}

}  // namespace tensorferry
