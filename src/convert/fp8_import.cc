#include "convert/fp8_import.h"

#include "base/error.h"
#include "model/blocks/fp8_scales.h"
#include "model/family.h"
#include "model/presets.h"
#include "plan/fp8_forms.h"
#include "weight_tree/quantization.h"

namespace tensorferry {
namespace {

// An import is FP8 if its settings say so, and a rescan stays as it was. --dtype widens either.
std::optional<Fp8Scheme> imported_scheme(const Settings& settings, const WeightTree& source,
                                         const ConvertOptions& options) {
  const ModelRequest& request = options.request;
  if (Settings().with(request.file).with(request.overrides).flag("fp8_moe")) {
    if (options.quantization.scheme == Fp8Scheme::kBlocks)
      fail(
          "fp8_moe=true has a scale for each channel. Pass --quantize fp8-channel, or leave it "
          "out.");
    return Fp8Scheme::kChannels;
  }
  if (options.quantization.scheme) return options.quantization.scheme;
  const std::optional<StoredFp8> stored = stored_fp8(source);
  if (request.keeps_fp8()) return stored.value_or(StoredFp8()).scheme;
  if (options.dtype || request.overrides.contains("fp8_moe")) return std::nullopt;
  if (source.side == Side::kMaxText) return stored ? std::optional(stored->scheme) : std::nullopt;
  return has_fp8_weight_dtype(settings) ? std::optional(Fp8Scheme::kBlocks) : std::nullopt;
}

void require_fp8_model(const Model& target, Fp8Scheme scheme, const ConvertOptions& options) {
  const Family& family = *target.architecture.family;
  const char* remedy =
      "Pass --dtype bfloat16, without the options for FP8, to write it unquantised.";
  if (!stores_fp8(target) || family.maxtext.is_m3) {
    fail("MaxText 0.2.7 has {} for {}. {}",
         scheme == Fp8Scheme::kBlocks
             ? "no model with FP8 kernels in blocks"
             : "scales for each channel only in routed experts (fp8_moe), and so none",
         family.title, remedy);
  }
  if (target.form.flat_experts || options.train_state) {
    fail("FP8 kernels cannot be written with {}. Leave that out.",
         options.train_state ? "--train-state" : "moe_flat_fsdp_weights");
  }
  if (!options.quantization.unquantized_modules.empty()) {
    fail(
        "--unquantized-modules is for Hugging Face output. Give MaxText's own setting, "
        "unquantized_modules=[...], instead.");
  }
}

}  // namespace

bool asks_for_maxtext_fp8(const ModelRequest& request) {
  const Settings named =
      request.name().empty() ? Settings() : find_preset(request.name()).settings();
  const Settings settings = named.with(request.file).with(request.overrides);
  return settings.flag("fp8_moe") || has_fp8_weight_dtype(settings);
}

Fp8Codes fp8_codes_for(const ConvertOptions& options) {
  if (options.average.value_or(1) == 1)
    return options.quantization.scheme ? Fp8Codes::kKeptOrMade : Fp8Codes::kKeptOnly;
  if (!options.quantization.scheme)
    fail("FP8 codes have no mean. Pass --quantize to quantise the mean, or --dtype bfloat16.");
  return Fp8Codes::kMadeOnly;
}

ConvertOptions without_tower_beside_fp8(ConvertOptions options, const ModelSource& source,
                                        Notes& notes) {
  ModelRequest& request = options.request;
  if (source.tree.vision.empty() || request.turns_off("use_multimodal")) return options;
  const Settings named =
      request.name().empty() ? Settings() : find_preset(request.name()).settings();
  if (!has_fp8_weight_dtype(named) &&
      imported_scheme(named, source.tree, options) != Fp8Scheme::kBlocks)
    return options;
  const std::string cause = "MaxText's FP8 models cannot take an unquantised vision tower";
  if (request.overrides.contains("use_multimodal")) fail("{}. Leave use_multimodal out.", cause);
  notes.warn(cause + ", so it is left out.");
  request.overrides["use_multimodal"] = "false";
  return options;
}

void choose_fp8(Model& target, const WeightTree& source, const ConvertOptions& options) {
  Settings& settings = target.settings;
  const std::optional<Fp8Scheme> scheme = imported_scheme(settings, source, options);
  if (scheme) {
    const StoredFp8 stored = stored_fp8(source).value_or(StoredFp8());
    settings = with_fp8(settings, *scheme,
                        options.quantization.scheme ? kFp8BlockSize : stored.block_size);
    return require_fp8_model(target, *scheme, options);
  }
  if (options.train_state && has_quantized_weights(source))
    fail("the train state of FP8 kernels cannot be carried. Leave --train-state out.");
  settings = settings.with({{"fp8_moe", "false"}});
  if (!has_fp8_weight_dtype(settings)) return;
  const std::string_view dtype = name_of(options.dtype.value_or(DType::kBFloat16));
  settings = settings.with({{"weight_dtype", std::string(dtype)}});
}

Overrides fp8_weight_dtype(const Model& model) {
  if (has_fp8_weight_dtype(model.settings) ==
      has_fp8_weight_dtype(find_preset(model.name()).settings()))
    return {};
  return {{"weight_dtype", model.settings.text("weight_dtype")}};
}

void import_as_fp8(const Model& target, const ConvertOptions& options, Plan& plan, Notes& notes) {
  if (!stores_fp8(target)) return;
  std::map<std::string, Weight> by_name;
  for (const Weight& weight : weights_of(target)) by_name.emplace(weight.maxtext.name, weight);
  const auto form_of = [&](size_t number) {
    const OutputTensor& output = plan.outputs[number];
    return maxtext_fp8_form(target.settings, by_name.at(output.name), output);
  };
  store_as_fp8(plan, form_of, fp8_codes_for(options), notes);
}

}  // namespace tensorferry
