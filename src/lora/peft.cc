#include "lora/peft.h"

#include <set>

#include "base/json.h"
#include "lora/factor_plan.h"
#include "model/hf_model.h"
#include "model/vision.h"

namespace tensorferry {
namespace {

constexpr std::string_view kWeight = ".weight";

std::string module_of(const std::string& weight) {
  return weight.substr(0, weight.size() - kWeight.size());
}

// PEFT adapts every module whose name ends in a target, so a short name serves only where all
// such modules have factors.
std::set<std::string> target_modules(const Model& model, const std::set<std::string>& adapted,
                                     bool is_nested) {
  const auto short_name = [](const std::string& module) {
    return module.substr(module.rfind('.') + 1);
  };
  // The base has a tower, whether or not MaxText's model had.
  if (is_nested) return adapted;
  std::set<std::string> in_part;
  for (const auto& [name, shape] : blueprint_of(weights_of(model), Side::kHf)) {
    if (name.ends_with(kWeight) && !adapted.contains(module_of(name)))
      in_part.insert(short_name(module_of(name)));
  }
  std::set<std::string> targets;
  for (const std::string& module : adapted) {
    targets.insert(in_part.contains(short_name(module)) ? module : short_name(module));
  }
  return targets;
}

}  // namespace

PeftAdapter plan_peft_adapter(const Adapter& adapter, const Model& model, bool is_nested,
                              std::optional<DType> dtype) {
  const Family& family = *model.architecture.family;
  Model published = model;
  published.variant = family.hf.published;
  const WeightIndex weights(published);
  PeftAdapter peft;
  FactorPlan plan(dtype);
  std::set<std::string> modules;
  std::map<std::string, std::string> a_of_modules;
  for (const LoraUpdate& update : adapter.updates(model)) {
    const Weight& kernel = peft.kernels.emplace_back(weights.find(update.weight).value());
    // Weights that Hugging Face fuses in one module must have one A.
    const auto a_of_module = a_of_modules.try_emplace(kernel.hf.name, update.a.tensor.name).first;
    const auto place = [&](const Factor& factor, const FactorAxes& axes) {
      Factor placed;
      if (kernel.hf.name.ends_with(kWeight) && kernel.hf.shape.size() == 2 &&
          !kernel.takes_folded_norm && a_of_module->second == update.a.tensor.name)
        placed = factor_layout(kernel.block, kernel.hf, axes, adapter.rank);
      if (placed.block == factor.block) return placed;
      fail(
          "the kernel that {} adapts has no module of its own in Hugging Face, so PEFT cannot hold "
          "its LoRA factors. {}",
          factor.tensor.name, kMergeInstead);
    };
    const Factor a = place(update.a, {{kRankAxis}, {1}});
    const Factor b = place(update.b, {{0}, {kRankAxis}});
    const std::string module =
        module_of(is_nested ? multimodal_name(family, kernel.hf.name) : kernel.hf.name);
    if (modules.insert(module).second)
      plan.add(update.a, fmt::format("{}{}.lora_A.weight", kPeftPrefix, module), a, {});
    // What MaxText folds into the kernel, it has folded into the product too.
    plan.add(update.b, fmt::format("{}{}.lora_B.weight", kPeftPrefix, module), b,
             times(update.fold_for(kernel, Side::kHf), update.scale / adapter.scale()));
  }
  peft.plan = plan.take();
  peft.config = format_json({{"peft_type", "LORA"},
                             {"task_type", "CAUSAL_LM"},
                             {"base_model_name_or_path", nullptr},
                             {"r", adapter.rank},
                             {"lora_alpha", whole_if_possible(adapter.known_alpha())},
                             {"lora_dropout", 0.0},
                             {"target_modules", target_modules(published, modules, is_nested)},
                             {"bias", "none"},
                             {"use_rslora", false},
                             {"inference_mode", true}});
  return peft;
}

}  // namespace tensorferry
