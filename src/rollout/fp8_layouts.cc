#include "rollout/fp8_layouts.h"

#include "base/error.h"
#include "model/blocks/fp8_scales.h"
#include "model/family.h"
#include "plan/fp8_forms.h"
#include "rollout/layouts.h"

namespace tensorferry {
namespace {

// Each shard of each fused part is cut out with its scales, so it must be made of whole blocks.
void require_whole_blocks(const ShardStack& stack, const Fp8Form& form) {
  const int64_t block = form.block[stack.axis];
  const bool is_cut = stack.shards > 1 || stack.members.size() > 1;
  for (const StackMember& member : stack.members) {
    if (!is_cut || member.units == 0 || block != kFp8BlockSize) continue;
    const int64_t shares = member.repeats ? std::min(stack.shards, member.units) : stack.shards;
    const int64_t share = std::max(member.planned.shape[stack.axis], member.padded) / shares;
    if (share % block == 0) continue;
    fail(
        "a shard of {} has {} entries of one of its parts, which blocks of {} do not divide. Use "
        "--quantize fp8-channel{}.",
        stack.name, share, block, stack.shards > 1 ? ", or fewer shards" : "");
  }
}

Settings sampler_settings(const Model& model, const RolloutOptions& options) {
  Model sampler = model;
  sampler.settings = with_fp8(model.settings, *options.quantization.scheme, kFp8BlockSize);
  if (!stores_fp8(sampler) || model.architecture.family->maxtext.is_m3) {
    fail("MaxText 0.2.7 has no {} in that form of FP8. Use the hf or the native target.",
         model.architecture.family->title);
  }
  if (!options.quantization.unquantized_modules.empty()) {
    fail(
        "--unquantized-modules is not for the direct target. Give the sampler's own setting, "
        "unquantized_modules=[...], instead.");
  }
  return sampler.settings;
}

}  // namespace

void roll_out_as_fp8(const Model& model, const RolloutOptions& options, RolloutPlan& rollout,
                     Notes& notes) {
  const Fp8Scheme scheme = options.quantization.scheme.value();
  const bool is_direct = options.sampler == Sampler::kDirect;
  const bool is_native = options.sampler == Sampler::kNative;
  const Settings settings = is_direct ? sampler_settings(model, options) : model.settings;
  const std::vector<Weight> weights = weights_of(unscanned(model));
  std::map<std::pair<int64_t, Role>, const Weight*> by_role;
  for (const Weight& weight : weights)
    by_role.emplace(std::pair(weight.layer, weight.role), &weight);
  const auto name_of = [&](const Weight& weight) {
    return exported_name(model.architecture, weight.location(Side::kHf, 0).name);
  };
  const QuantizedModules modules(weights, options.quantization.unquantized_modules, name_of, notes);

  if (options.sampler == Sampler::kHf) {
    warn_of_stacked_experts(weights, notes);
    if (scheme == Fp8Scheme::kBlocks) warn_of_partial_blocks(weights, modules, notes);
  }

  std::vector<ShardStack> stacks;
  const auto form_of = [&](size_t number) -> std::optional<Fp8Form> {
    const OutputTensor& output = rollout.plan.outputs[number];
    const ShardStack& stack = stacks.emplace_back(std::move(rollout.stacks[number]));
    const auto found = by_role.find(stack.weight);
    if (found == by_role.end()) return std::nullopt;
    const Weight& weight = *found->second;
    std::optional<Fp8Form> form;
    if (is_direct) {
      form = maxtext_fp8_form(settings, weight, output);
    } else if (modules.has(weight) && (is_native || !is_stacked_in_hf(weight))) {
      form = hf_fp8_form(scheme, output);
      // vLLM holds all scales in float32.
      if (is_native) form->scales_dtype = DType::kFloat32;
    }
    if (!form) return std::nullopt;
    require_whole_blocks(stack, *form);
    stacks.emplace_back();
    return form;
  };
  store_as_fp8(rollout.plan, form_of, Fp8Codes::kKeptOrMade, notes);
  rollout.stacks = std::move(stacks);
  for (size_t i = 0; i < rollout.stacks.size(); ++i) {
    const OutputTensor& output = rollout.plan.outputs[i];
    if (output.dtype == DType::kFloat8E4M3 && !output.computation)
      rollout.stacks[i].members.clear();
  }
}

}  // namespace tensorferry
