#include "model/blocks/lora_factors.h"

#include <regex>

#include "base/error.h"
#include "model/family.h"

namespace tensorferry {
namespace {

std::regex module_pattern(const Model& model) {
  std::string pattern = ModelSettings(model.settings).text("lora.lora_module_path"_key);
  if (pattern.empty()) pattern = model.architecture.family->maxtext.lora_modules;
  try {
    return std::regex(pattern);
  } catch (const std::regex_error& error) {
    fail("lora.lora_module_path={} is not a regular expression: {}", pattern, error.what());
  }
}

// A matrix beside `kernel`, stacked as it is.
Weight factor(const Model& model, const Weight& kernel, const char* suffix, const Dim& rows,
              const Dim& columns) {
  WeightList::Scope scope{kernel.layer, "", false};
  for (const size_t axis : KernelAxes(kernel).stacking) {
    const Dim& dim = kernel.dims[axis];
    if (contains(kernel.maxtext.name, "pipeline_module") && dim.logical != "layers_per_stage") {
      scope.leading.push_back(dim);
    } else {
      (scope.scan ? scope.inner : scope.scan) = dim;
    }
  }
  WeightList list(model);
  list.enter(scope);
  Role role;
  role.module = kernel.role.name() + suffix;
  Module(list).table({role, kernel.maxtext.name + suffix, ""}, rows, columns);
  return list.take().front();
}

Dim flattened(const Weight& kernel, const std::vector<size_t>& axes) {
  Dim dim{"", 1};
  for (const size_t axis : axes) dim.size *= kernel.maxtext.shape[axis];
  return dim;
}

}  // namespace

bool is_lora_factor(const std::string& name) {
  return name.ends_with(kLoraA) || name.ends_with(kLoraB);
}

bool is_lora_factor_of_experts(const std::string& name) {
  const std::string leaf = name.substr(name.rfind('.') + 1);
  return is_lora_factor(leaf) &&
         is_one_of(leaf.substr(0, leaf.rfind("_lora_")), {"wi", "wi_0", "wi_1", "wo"});
}

KernelAxes::KernelAxes(const Weight& kernel) {
  for (size_t axis = 0; axis < kernel.dims.size(); ++axis) {
    const Dim& dim = kernel.dims[axis];
    if (dim.is_slot && dim.logical == kExpertAxis) {
      experts = axis;
    } else if (dim.is_slot && dim.logical != kActivationsAxis) {
      stacking.push_back(axis);
    } else {
      (inputs.size() < kernel.input_dims ? inputs : outputs).push_back(axis);
    }
  }
}

bool takes_lora(const Weight& weight) {
  return weight.maxtext.name.ends_with(".kernel") && weight.input_dims > 0;
}

bool takes_lora_on_experts(const Weight& weight) {
  return weight.input_dims > 0 && KernelAxes(weight).experts;
}

LoraFactors lora_factors(const Model& model, const Weight& kernel, int64_t rank) {
  const KernelAxes axes(kernel);
  const Dim inner{"", rank, "lora.lora_rank"};
  return {factor(model, kernel, kLoraA, flattened(kernel, axes.inputs), inner),
          factor(model, kernel, kLoraB, inner, flattened(kernel, axes.outputs))};
}

void add_lora_factors(const Model& model, std::vector<Weight>& weights) {
  const std::regex pattern = module_pattern(model);
  const int64_t rank = ModelSettings(model.settings).positive("lora.lora_rank"_key);
  for (size_t i = 0, count = weights.size(); i < count; ++i) {
    const std::string& name = weights[i].maxtext.name;
    const std::string module = replace_all(name.substr(0, name.rfind('.')), ".", "/");
    if (!takes_lora(weights[i]) || !std::regex_match(module, pattern)) continue;
    LoraFactors factors = lora_factors(model, weights[i], rank);
    weights.push_back(std::move(factors.a));
    weights.push_back(std::move(factors.b));
  }
}

}  // namespace tensorferry
