#include "lora/peft.h"

#include <set>

#include "base/json.h"
#include "model/blocks/lora_factors.h"
#include "model/hf_model.h"

namespace tensorferry {
namespace {

constexpr std::string_view kWeight = ".weight";

[[noreturn]] void refuse_kernel(const Weight& kernel) {
  fail(
      "{} has no module of its own in Hugging Face, so PEFT cannot hold its LoRA factors. Merge "
      "them instead, with --to hf and the base.",
      kernel.maxtext.name);
}

// The move of one factor. Its block is the kernel's along `axes`, and the rank.
Move factor_move(const Weight& kernel, const Weight& factor, const std::vector<size_t>& axes) {
  const bool is_a = factor.maxtext.name.ends_with(kLoraA);
  const size_t rank_axis = kernel.block.size();
  Move move{0, Shape(rank_axis, 1), factor.maxtext.placement, {}, {}};
  move.block.push_back(factor.block[is_a ? 1 : 0]);

  std::vector<size_t> flat;
  int64_t origin = 0;
  bool is_spread = false;
  for (const size_t axis : axes) {
    const Dim& dim = kernel.dims[axis];
    if (is_spread && dim.size != kernel.maxtext.shape[axis]) refuse_kernel(kernel);
    is_spread |= dim.size > 1;
    origin = origin * kernel.maxtext.shape[axis] + kernel.maxtext.placement.origin[axis];
    for (const size_t part : kernel.maxtext.placement.axes[axis]) {
      flat.push_back(part);
      move.block[part] = kernel.block[part];
    }
  }
  for (size_t k = 0; k < move.from.axes.size(); ++k) {
    std::vector<size_t>& group = move.from.axes[k];
    if (group.empty()) continue;
    const bool is_rank = group[0] == (is_a ? 1 : 0);
    group = is_rank ? std::vector{rank_axis} : flat;
    if (!is_rank) move.from.origin[k] = origin;
  }
  move.to = {kernel.hf.placement.axes, {0, 0}};
  move.to.axes[is_a ? 0 : 1] = {rank_axis};
  // What MaxText folds into the kernel, it has folded into the product too.
  if (!is_a) move.arithmetic = kernel.fold.to_hf;
  return move;
}

std::string module_of(const Weight& weight) {
  return weight.hf.name.substr(0, weight.hf.name.size() - kWeight.size());
}

// PEFT adapts every module whose name ends in a target, so a short name serves only where all
// such modules have factors.
std::set<std::string> target_modules(const Model& model, const std::vector<Weight>& kernels) {
  const auto short_name = [](const std::string& module) {
    return module.substr(module.rfind('.') + 1);
  };
  std::set<std::string> adapted;
  for (const Weight& kernel : kernels) adapted.insert(module_of(kernel));
  std::set<std::string> in_part;
  for (const Weight& weight : weights_of(model)) {
    if (!weight.hf.name.ends_with(kWeight) || adapted.contains(module_of(weight))) continue;
    in_part.insert(short_name(module_of(weight)));
  }
  std::set<std::string> targets;
  for (const std::string& module : adapted) {
    targets.insert(in_part.contains(short_name(module)) ? module : short_name(module));
  }
  return targets;
}

}  // namespace

Plan plan_peft_adapter(const Adapter& adapter, const Model& model,
                       const std::vector<Weight>& kernels, std::optional<DType> dtype) {
  Plan plan;
  std::map<std::string, size_t> sources;
  for (const auto& [name, tensor] : adapter.factors) {
    sources[name] = plan.sources.size();
    plan.sources.push_back(tensor);
  }
  for (const Weight& kernel : kernels) {
    const WeightLocation& hf = kernel.hf;
    if (!is_whole_hf_matrix(kernel)) refuse_kernel(kernel);
    const KernelAxes axes(kernel);
    const LoraFactors factors = lora_factors(model, kernel, adapter.rank);
    const auto add = [&](const Weight& factor, const std::vector<size_t>& along, char letter,
                         const Shape& shape) {
      Move move = factor_move(kernel, factor, along);
      move.source = sources.at(factor.maxtext.name);
      const std::string name =
          fmt::format("base_model.model.{}.lora_{}.weight", module_of(kernel), letter);
      plan.outputs.push_back({{name, dtype.value_or(plan.sources[move.source].dtype), shape}, {}});
      plan.moves.push_back({std::move(move)});
    };
    add(factors.a, axes.inputs, 'A', {adapter.rank, hf.shape[1]});
    add(factors.b, axes.outputs, 'B', {hf.shape[0], adapter.rank});
  }
  return plan;
}

Json peft_config(const Adapter& adapter, const Model& model, const std::vector<Weight>& kernels) {
  return {{"peft_type", "LORA"},
          {"task_type", "CAUSAL_LM"},
          {"base_model_name_or_path", nullptr},
          {"r", adapter.rank},
          {"lora_alpha", whole_if_possible(adapter.known_alpha())},
          {"lora_dropout", 0.0},
          {"target_modules", target_modules(model, kernels)},
          {"bias", "none"},
          {"use_rslora", false},
          {"inference_mode", true}};
}

}  // namespace tensorferry
