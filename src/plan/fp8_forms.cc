#include "plan/fp8_forms.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/error.h"
#include "model/blocks/fp8_scales.h"
#include "model/family.h"
#include "model/presets.h"

namespace tensorferry {
namespace {

// vLLM multiplies some kernels at once, and so needs them all quantised or none. This is the first
// of those for any projection, and kOther for every other weight.
Role::Kind first_of_fused(const Weight& weight) {
  if (weight.role.is_bias || weight.role.tower != Tower::kNone || weight.is_copy)
    return Role::kOther;
  switch (weight.role.kind) {
    case Role::kQuery:
    case Role::kKey:
    case Role::kValue:
      return Role::kQuery;
    case Role::kQueryDown:
    case Role::kKvDown:
      return Role::kQueryDown;
    case Role::kLinearQkvz:
    case Role::kLinearQkv:
    case Role::kLinearQuery:
    case Role::kLinearKey:
    case Role::kLinearValue:
    case Role::kLinearZ:
      return Role::kLinearQkvz;
    case Role::kExpertGate:
    case Role::kExpertUp:
    case Role::kExpertDown:
      return Role::kExpertGate;
    case Role::kOut:
    case Role::kQueryUp:
    case Role::kKvUp:
    case Role::kLinearOut:
    case Role::kGate:
    case Role::kUp:
    case Role::kDown:
    case Role::kSharedGate:
    case Role::kSharedUp:
    case Role::kSharedDown:
      return weight.role.as_gate().kind;
    default:
      return Role::kOther;
  }
}

// A pattern stands for any run of the name's parts.
bool names_module(const std::string& pattern, const std::string& name) {
  return fnmatch(("*." + pattern + ".*").c_str(), ("." + name + ".").c_str(), 0) == 0;
}

}  // namespace

Strings fp8_scheme_names() { return {"fp8", "fp8-channel"}; }

Quantization parse_quantization(const std::optional<std::string>& scheme,
                                const std::optional<std::string>& patterns) {
  if (!scheme && patterns)
    fail("--unquantized-modules goes with --quantize. Give both, or neither.");
  if (!scheme) return {};
  const Strings names = fp8_scheme_names();
  const auto found = std::ranges::find(names, lowercase(*scheme));
  if (found == names.end())
    fail("--quantize must be one of {}, not '{}'.", join(names, ", "), *scheme);
  Strings modules = split(replace_all(patterns.value_or(""), " ", ""), ',');
  std::erase(modules, "");
  return {static_cast<Fp8Scheme>(found - names.begin()), modules};
}

QuantizedModules::QuantizedModules(const std::vector<Weight>& weights, const Strings& patterns,
                                   const std::function<std::string(const Weight&)>& name_of,
                                   Notes& notes) {
  std::vector<bool> is_named(weights.size());
  std::string example;
  for (const std::string& pattern : patterns) {
    bool matches = false;
    for (size_t i = 0; i < weights.size(); ++i) {
      const std::string name = name_of(weights[i]);
      if (first_of_fused(weights[i]) != Role::kOther) example = name.substr(0, name.rfind('.'));
      if (!names_module(pattern, name)) continue;
      matches = true;
      is_named[i] = true;
      leave_out(weights[i]);
    }
    if (matches) continue;
    fail("--unquantized-modules {} matches no module. Give a part of a name such as {}.", pattern,
         example);
  }
  Strings fused;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!is_named[i] && first_of_fused(weights[i]) != Role::kOther && !has(weights[i]))
      fused.push_back(name_of(weights[i]));
  }
  if (fused.empty()) return;
  notes.say(fmt::format("also leaving {} unquantised, which vLLM fuses with what is left out.",
                        list_some(fused)));
}

bool QuantizedModules::has(const Weight& weight) const {
  const Role::Kind first = first_of_fused(weight);
  return first != Role::kOther && !left_out_.contains({weight.layer, first});
}

void QuantizedModules::leave_out(const Weight& weight) {
  left_out_.emplace(weight.layer, first_of_fused(weight));
}

void lay_out_for_fp8(Fp8Scheme scheme, Model& model) {
  if (std::ranges::count(model.architecture.family->hf.splits_experts_in, scheme) == 0) return;
  model.variant.fused_hf_experts = false;
  model.variant.hf_experts_inputs_first = false;
}

bool is_stacked_in_hf(const Weight& weight) {
  return weight.role.is_of_routed_expert() && weight.hf.shape.size() > 2;
}

void warn_of_stacked_experts(const std::vector<Weight>& weights, Notes& notes) {
  const auto stack = std::ranges::find_if(weights, is_stacked_in_hf);
  if (stack == weights.end()) return;
  notes.warn(fmt::format(
      "the routed experts stay unquantised, since transformers would pass over the scales of a "
      "stack such as {}.",
      stack->hf.name));
}

void warn_of_partial_blocks(const std::vector<Weight>& weights, const QuantizedModules& modules,
                            Notes& notes) {
  // A loader that joins two kernels joins their scales too, so each must end with a whole block.
  const auto misfit = std::ranges::find_if(weights, [&](const Weight& kernel) {
    const Shape& shape = kernel.hf.shape;
    return modules.has(kernel) && !is_stacked_in_hf(kernel) &&
           (shape[1] % kFp8BlockSize != 0 ||
            (shape[0] % kFp8BlockSize != 0 && kernel.role != Role::kKvDown));
  });
  if (misfit == weights.end()) return;
  notes.warn(fmt::format(
      "{} is {}, which blocks of {} do not divide, so vLLM and transformers may not load it. "
      "--quantize fp8-channel suits any size.",
      misfit->location(Side::kHf, 0).name, format_shape(misfit->hf.shape), kFp8BlockSize));
}

Fp8Form hf_fp8_form(Fp8Scheme scheme, const TensorInfo& kernel) {
  Shape block(kernel.shape.size(), 1);
  if (scheme == Fp8Scheme::kBlocks) {
    std::fill(block.end() - 2, block.end(), kFp8BlockSize);
    return {block, kernel.name + "_scale_inv"};
  }
  block[1] = kernel.shape[1];
  // transformers casts these scales to the model's type, so the codes are made for that rounding.
  return {block, kernel.name + "_scale",
          size_of(kernel.dtype) > 4 ? DType::kFloat32 : kernel.dtype};
}

Settings with_fp8(const Settings& stated, Fp8Scheme scheme, int64_t block_size) {
  const auto unless_stated = [&](const char* key, const std::string& value) {
    return Overrides::value_type(
        key, Settings().equals(key, stated.spelling(key)) ? value : stated.spelling(key));
  };
  if (scheme == Fp8Scheme::kChannels) {
    const std::string dtype =
        has_fp8_weight_dtype(stated) ? "bfloat16" : stated.text("weight_dtype");
    return stated.with({{"fp8_moe", "true"},
                        {"weight_dtype", dtype},
                        {"weight_block_size", Settings().spelling("weight_block_size")}});
  }
  const Settings preset = find_preset("qwen3.5-35b-a3b-fp8").settings();
  return stated.with(
      {{"fp8_moe", "false"},
       {"weight_dtype", preset.spelling("weight_dtype")},
       unless_stated("weight_block_size", format_setting(block_size)),
       unless_stated("unquantized_modules", preset.spelling("unquantized_modules"))});
}

std::optional<Fp8Form> maxtext_fp8_form(const Settings& settings, const Weight& weight,
                                        const TensorInfo& kernel) {
  const std::optional<Shape> scales = fp8_scales_shape(settings, weight, kernel.shape);
  if (!scales) return std::nullopt;
  Shape block = kernel.shape;
  for (size_t axis = 0; axis < block.size(); ++axis) {
    if (scales->size() != block.size() || block[axis] % (*scales)[axis] != 0) {
      fail(
          "{} is {}, which MaxText cannot divide into blocks under weight_block_size={}. Set a "
          "size that divides it.",
          kernel.name, format_shape(kernel.shape), settings.text("weight_block_size"));
    }
    block[axis] /= (*scales)[axis];
  }
  return Fp8Form{block, kernel.name + kFp8ScaleSuffix};
}

}  // namespace tensorferry
