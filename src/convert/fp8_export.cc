#include "convert/fp8_export.h"

#include "base/error.h"
#include "convert/fp8_import.h"
#include "formats/quantized/block_scales.h"
#include "model/blocks/embedding.h"
#include "model/blocks/fp8_scales.h"
#include "plan/fp8_forms.h"
#include "weight_tree/quantization.h"

namespace tensorferry {
namespace {

void explain_wider_export(const Identity& known, const ModelRequest& request, Notes& notes) {
  const RunSettings* run = known.lineage.last_run();
  const std::string training = Settings()
                                   .with(run != nullptr ? run->values : Overrides{})
                                   .with(request.file)
                                   .with(request.overrides)
                                   .text("quantization");
  if (contains(training, "fp8")) {
    notes.say(fmt::format(
        "quantization={} is a setting of training, so the export writes no FP8. For FP8 weights, "
        "pass --quantize fp8.",
        training));
  } else if (known.tree.side == Side::kMaxText && has_quantized_weights(known.tree)) {
    notes.say("the FP8 kernels are dequantised. To keep their codes, pass --dtype float8_e4m3fn.");
  }
}

std::string module_of(const std::string& tensor) { return tensor.substr(0, tensor.rfind('.')); }

Json quantization_config(Fp8Scheme scheme, const std::set<std::string>& unquantized) {
  if (scheme == Fp8Scheme::kBlocks) {
    return {{"quant_method", "fp8"},
            {"fmt", "e4m3"},
            {"activation_scheme", "dynamic"},
            {"weight_block_size", {kFp8BlockSize, kFp8BlockSize}},
            {"modules_to_not_convert", unquantized}};
  }
  const auto by = [](const char* strategy, bool is_dynamic) {
    return Json{{"num_bits", 8},
                {"type", "float"},
                {"symmetric", true},
                {"strategy", strategy},
                {"dynamic", is_dynamic}};
  };
  const Json group = {{"targets", Json::array({"Linear"})},
                      {"weights", by("channel", false)},
                      {"input_activations", by("token", true)}};
  return {{"quant_method", "compressed-tensors"},
          {"format", "float-quantized"},
          {"quantization_status", "compressed"},
          {"config_groups", {{"group_0", group}}},
          {"ignore", unquantized}};
}

}  // namespace

std::optional<Fp8Scheme> exported_scheme(const Identity& known, const ConvertOptions& options,
                                         Notes& notes) {
  if (options.quantization.scheme && options.request.overrides.contains("unquantized_modules"))
    fail("unquantized_modules= is for MaxText output. Pass --unquantized-modules instead.");
  if (options.quantization.scheme) return options.quantization.scheme;
  if (options.request.keeps_fp8()) return stored_fp8(known.tree).value_or(StoredFp8()).scheme;
  explain_wider_export(known, options.request, notes);
  return std::nullopt;
}

Json export_as_fp8(const Model& target, Fp8Scheme scheme, const ConvertOptions& options,
                   const std::function<std::string(const std::string&)>& stored_name, Plan& plan,
                   Notes& notes) {
  const std::vector<Weight> weights = weights_of(target);
  QuantizedModules modules(
      weights, options.quantization.unquantized_modules,
      [&](const Weight& weight) { return stored_name(weight.location(Side::kHf, 0).name); }, notes);
  std::map<std::string, const Weight*> by_name;
  for (const Weight& weight : weights) by_name.emplace(weight.hf.name, &weight);
  const auto weight_of = [&](const OutputTensor& output) {
    auto found = by_name.find(output.name);
    if (found == by_name.end()) found = by_name.find(for_any_expert(output.name));
    return found == by_name.end() ? nullptr : found->second;
  };
  const auto has_codes = [](const Tensor& source) { return as_quantized(source) != nullptr; };
  if (!options.quantization.scheme && std::ranges::any_of(plan.sources, has_codes)) {
    for (size_t number = 0; number < plan.outputs.size(); ++number) {
      const Weight* weight = weight_of(plan.outputs[number]);
      if (weight != nullptr && !has_codes(plan.sources[plan.moves[number][0].source]))
        modules.leave_out(*weight);
    }
  }
  // A tied head is a module too.
  std::set<std::string> unquantized = {module_of(kHfHead), module_of(stored_name(kHfHead))};
  const auto form_of = [&](size_t number) -> std::optional<Fp8Form> {
    OutputTensor& output = plan.outputs[number];
    const Weight* weight = weight_of(output);
    output.name = stored_name(output.name);
    if (weight == nullptr || !modules.has(*weight) || is_stacked_in_hf(*weight)) {
      if (output.shape.size() > 1) unquantized.insert(module_of(output.name));
      // Loaders hold all of a layer's experts in one module.
      if (weight != nullptr && weight->experts > 0) {
        const std::string& name = weight->hf.name;
        unquantized.insert(stored_name(name.substr(0, name.find(".experts.")) + ".experts"));
      }
      return std::nullopt;
    }
    return hf_fp8_form(scheme, output);
  };
  store_as_fp8(plan, form_of, fp8_codes_for(options), notes);
  warn_of_stacked_experts(weights, notes);
  if (scheme == Fp8Scheme::kBlocks) warn_of_partial_blocks(weights, modules, notes);
  return quantization_config(scheme, unquantized);
}

}  // namespace tensorferry
