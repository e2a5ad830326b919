#include "model/blocks/lora_factors.h"

#include <regex>

#include "base/error.h"

namespace tensorferry {
namespace {

// MaxText chooses the modules by the start of the model's name.
std::string default_modules(const std::string& model) {
  if (model.starts_with("gpt3"))
    return "decoder/layers.*/(self_attention/(qkv_proj|out)|mlp/(wi|wo))";
  if (model.starts_with("deepseek2")) {
    return R"(decoder/dense_layers(_\d+)?/(self_attention/(query|out|wkv_a|wkv_b)|mlp/(wi_0|wi_1|wo)))";
  }
  std::string attention = R"(self_attention\w*)";
  if (model.starts_with("olmo3")) attention = "attention";
  if (model.starts_with("gpt-oss")) attention = "GptOssAttention";
  return fmt::format(R"(decoder/layers.*/({}/(query|key|value|out)|mlp\w*/(wi_0|wi_1|wo)))",
                     attention);
}

std::regex module_pattern(const Model& model) {
  std::string pattern = model.settings.text("lora.lora_module_path");
  if (pattern.empty()) pattern = default_modules(model.name());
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
  list.table({kernel.role + suffix, kernel.maxtext.name + suffix, ""}, rows, columns);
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

KernelAxes::KernelAxes(const Weight& kernel) {
  for (size_t axis = 0; axis < kernel.dims.size(); ++axis) {
    const Dim& dim = kernel.dims[axis];
    if (dim.is_slot && dim.logical != kActivationsAxis) {
      stacking.push_back(axis);
    } else {
      (inputs.size() < kernel.input_dims ? inputs : outputs).push_back(axis);
    }
  }
}

bool takes_lora(const Weight& weight) {
  return weight.maxtext.name.ends_with(".kernel") && weight.input_dims > 0;
}

bool is_whole_hf_matrix(const Weight& kernel) {
  const WeightLocation& hf = kernel.hf;
  return hf.name.ends_with(".weight") && hf.shape.size() == 2 &&
         element_count(hf.shape) == element_count(kernel.block);
}

LoraFactors lora_factors(const Model& model, const Weight& kernel, int64_t rank) {
  const KernelAxes axes(kernel);
  const Dim inner{"", rank, "lora.lora_rank"};
  return {factor(model, kernel, kLoraA, flattened(kernel, axes.inputs), inner),
          factor(model, kernel, kLoraB, inner, flattened(kernel, axes.outputs))};
}

void add_lora_factors(const Model& model, std::vector<Weight>& weights) {
  const std::regex pattern = module_pattern(model);
  const int64_t rank = model.settings.positive("lora.lora_rank");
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
