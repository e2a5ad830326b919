// The parameters of vLLM 0.36, and what tpu-inference 0.32 makes of them after it has loaded them.

#include "base/error.h"
#include "model/family.h"
#include "rollout/layouts.h"

namespace tensorferry {
namespace {

constexpr int64_t kVocabularyMultiple = 64;

// tpu-inference takes over the linear layers that vLLM gives its quantisation config to.
bool is_transposed_on_tpu(const ShardStack& stack, const Family& family) {
  const Role& role = stack.weight.second;
  if (stack.members[0].planned.shape.size() != 2) return false;
  if (role == Role::kRouter) return family.vllm.quantizes_router;
  return role != Role::kEmbedding && role != Role::kHead && role != Role::kSharedExpertGate;
}

}  // namespace

std::vector<ShardStack> released_layout(const LayoutContext& context) {
  const Family& family = *context.source.model.architecture.family;
  const bool is_on_tpu = context.options.sampler == Sampler::kTpuInference;
  if (context.options.quantization.scheme)
    fail("the sampler's kernels rearrange FP8 weights. Use the hf target, which its loader takes.");
  std::vector<ShardStack> stacks = fused_stacks(context);
  for (ShardStack& stack : stacks) {
    const Role& role = stack.weight.second;
    if (role == Role::kEmbedding || role == Role::kHead) {
      int64_t& rows = stack.members[0].planned.shape[0];
      rows = ceil_div(rows, kVocabularyMultiple) * kVocabularyMultiple;
    }
    if (role.is_of_routed_expert())
      stack.name = replace_all(stack.name, ".experts.", ".experts.routed_experts.");
    if (is_on_tpu ? is_transposed_on_tpu(stack, family) : role.is_of_routed_expert())
      transpose(stack);
    if (is_on_tpu) stack.name.insert(0, family.vllm.prefix);
  }
  return stacks;
}

}  // namespace tensorferry
