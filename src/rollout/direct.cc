// MaxText's own model, unscanned: the same names and axes, with KV heads repeated for the shards.

#include <set>

#include "base/error.h"
#include "model/blocks/lora_factors.h"
#include "rollout/layouts.h"

namespace tensorferry {
namespace {

// The KV heads that the columns of a LoRA factor stand for. 0 for any other tensor.
int64_t kv_heads_of_factor(const Weight& factor, const std::vector<Weight>& weights) {
  if (!factor.maxtext.name.ends_with(kLoraB)) return 0;
  for (const Weight& kernel : weights) {
    if (kernel.maxtext.name + kLoraB != factor.maxtext.name) continue;
    for (const Dim& dim : kernel.dims) {
      if (dim.logical == "kv_heads") return dim.size;
    }
  }
  return 0;
}

ShardStack stack_for(const LayoutContext& context, const Weight& weight, const Weight& flat,
                     int64_t factor_heads) {
  const LayerSpec& layer = context.source.model.architecture.layer(flat.layer);
  const GroupedAttention* grouped = layer.grouped();
  const bool is_latent = layer.latent() != nullptr;
  ShardStack stack{
      flat.maxtext.name, 0, {{context.layer_of(weight, flat)}}, context.options.shards};
  stack.weight = {flat.layer, flat.role};
  StackMember& member = stack.members[0];
  const Shape& shape = member.planned.shape;
  if (context.options.shards == 1 || is_tower(flat.maxtext.name)) return stack;
  if (contains(flat.maxtext.name, ".qkv_proj.")) {
    fail(
        "MaxText orders the heads of {} by its mesh, so it cannot go to {} shards as it is. Unfuse "
        "it with `tensorferry convert --to maxtext fused_qkv=false`, or use another target.",
        flat.maxtext.name, context.options.shards);
  }
  // Some families normalise all the keys of a token together.
  if (flat.role == Role::kKeyNorm && grouped != nullptr &&
      grouped->qk_norm == QkNorm::kAcrossHeads && shape[0] % grouped->kv_heads == 0) {
    member = {member.planned, grouped->kv_heads, "KV heads", true};
  }
  if (factor_heads > 0 && !is_latent) {
    if (shape[1] != flat.maxtext.shape[1]) {
      fail("{} has {} columns, which are not {} KV heads. State base_num_kv_heads and head_dim.",
           flat.maxtext.name, shape[1], factor_heads);
    }
    stack.axis = 1;
    member = {member.planned, factor_heads, "KV heads", true};
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool is_kv = flat.dims[axis].logical == "kv_heads" && !is_latent;
    if (!is_kv && flat.dims[axis].logical != "q_heads") continue;
    stack.axis = axis;
    member.units = shape[axis];
    member.noun = is_kv ? "KV heads" : "query heads";
    member.repeats = is_kv;
  }
  return stack;
}

}  // namespace

std::vector<ShardStack> direct_layout(const LayoutContext& context) {
  const std::vector<Weight> weights = weights_of(context.source.model);
  const std::vector<Weight> flat = weights_of(unscanned(context.source.model));
  // The m3 back end multiplies its experts as they are stored, without padding.
  const bool pads_experts = !context.source.model.architecture.family->maxtext.is_m3;
  std::vector<ShardStack> stacks;
  if (pads_experts) stacks = expert_stacks(context);
  std::set<std::string> done;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (context.source.tensor_of(weights[i]) == nullptr ||
        (pads_experts && is_expert_kernel(weights[i])) || flat[i].maxtext.name.empty() ||
        !done.insert(flat[i].maxtext.name).second) {
      continue;
    }
    stacks.push_back(stack_for(context, weights[i], flat[i], kv_heads_of_factor(flat[i], flat)));
  }
  return stacks;
}

}  // namespace tensorferry
