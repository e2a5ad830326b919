// Routed experts for the TPU's grouped matmul: gate and up fused, and padded, shard by shard.

#include "base/error.h"
#include "rollout/layouts.h"

namespace tensorferry {
namespace {

constexpr const char* kPaddedKey = "padded_base_moe_mlp_dim";
constexpr const char* kNoun = "columns of an expert";
// Gate and up are [experts, embed, width]; down is [experts, width, embed].
constexpr size_t kWidthAxis = 2;
constexpr size_t kDownWidthAxis = 1;

struct Kernel {
  std::string name;       // In the sampler.
  PlannedTensor planned;  // Without moves if the source lacks it.
  int64_t layer = -1;

  bool is_present() const { return !planned.moves.empty(); }
};

// One layer's kernels, by role.
using Kernels = std::map<Role, Kernel>;

int64_t stated_width(const RolloutOptions& options) {
  return stated_settings(options.request).integer(kPaddedKey);
}

int64_t shards_of(const RolloutOptions& options) {
  return options.expert_shards > 0 ? options.expert_shards : options.shards;
}

int64_t padded_width(int64_t width, int64_t stated, const RolloutOptions& options) {
  const int64_t shards = shards_of(options);
  if (stated == 0 && options.sampler == Sampler::kVllm) return width;
  if (stated == 0) {
    const int64_t step = shards * (is_vllm(options.sampler) ? kLanes : 2 * kLanes);
    return ceil_div(width, step) * step;
  }
  // A width that the shards do not divide is the fault to report first.
  if (width % shards == 0 && (stated < width || stated % shards != 0)) {
    fail(
        "{}={} must be at least the experts' width, {}, and a multiple of the {} shards. {} would "
        "work; so would leaving it out.",
        kPaddedKey, stated, width, shards, ceil_div(std::max(stated, width), shards) * shards);
  }
  return stated;
}

std::string native_name(const Weight& weight) {
  const std::string& name = weight.hf.name;
  return name.substr(0, name.find("experts.")) +
         (weight.role == Role::kExpertDown ? "experts.w2_weight" : "experts.w13_weight");
}

// By the module that holds them, unscanned.
std::map<std::string, Kernels> kernels_by_layer(const LayoutContext& context) {
  const RolloutSource& source = context.source;
  Model sampler = unscanned(source.model);
  sampler.form.fused_experts = stated_settings(context.options.request).flag("prefuse_moe_weights");
  const std::vector<Weight> weights = weights_of(source.model);
  const std::vector<Weight> flat = weights_of(sampler);
  const bool is_native = is_vllm(context.options.sampler);
  std::map<std::string, Kernels> layers;
  for (size_t i = 0; i < weights.size(); ++i) {
    // The native target refuses what only MaxText has, along with the other tensors.
    if (!is_expert_kernel(weights[i]) || (is_native && weights[i].hf.name.empty())) continue;
    const std::string& name = flat[i].maxtext.name;
    Kernel& kernel = layers[name.substr(0, name.rfind('.'))][flat[i].role];
    kernel.name = is_native ? native_name(flat[i]) : name;
    kernel.layer = flat[i].layer;
    const Tensor* tensor = source.tensor_of(weights[i]);
    if (tensor == nullptr) continue;
    kernel.planned = context.layer_of(weights[i], flat[i]);
    if (!source.model.form.fused_experts || flat[i].role == Role::kExpertDown) continue;
    const int64_t both = kernel.planned.shape[kWidthAxis];
    if (both % 2 != 0) {
      fail("{} is {}, which is not a gate and an up of one width. Check the source.", tensor->name,
           format_shape(tensor->shape));
    }
    kernel.planned = section(kernel.planned, kWidthAxis,
                             flat[i].role == Role::kExpertUp ? both / 2 : 0, both / 2);
  }
  return layers;
}

void require_consistent(const std::string& module, const Kernels& kernels) {
  const Kernel& gate = kernels.at(Role::kExpertGate);
  const Kernel& up = kernels.at(Role::kExpertUp);
  if (gate.name == up.name && gate.is_present() != up.is_present()) {
    fail("{} also needs {}.{}, which the source lacks. Give all of its parts, or none.", gate.name,
         module, gate.is_present() ? "wi_1" : "wi_0");
  }
  Shape expected;
  for (const auto& [role, kernel] : kernels) {
    if (!kernel.is_present()) continue;
    Shape shape = kernel.planned.shape;
    if (role == Role::kExpertDown) std::swap(shape[kDownWidthAxis], shape[kWidthAxis]);
    if (expected.empty()) expected = shape;
    if (shape == expected) continue;
    fail(
        "the experts of {} disagree about their count, hidden size and width: {} and {}. Give the "
        "trainer's own weights, which are not padded.",
        module, format_shape(expected), format_shape(shape));
  }
}

}  // namespace

bool is_expert_kernel(const Weight& weight) {
  return weight.role.is_of_routed_expert() && !weight.role.is_bias;
}

std::vector<ShardStack> expert_stacks(const LayoutContext& context) {
  const RolloutOptions& options = context.options;
  const int64_t stated = stated_width(options);
  const auto member = [&](const Kernel& kernel, size_t axis) {
    const int64_t width = kernel.planned.shape[axis];
    const int64_t padded = padded_width(width, stated, options);
    return StackMember{kernel.planned, width, kNoun, false, padded};
  };
  std::vector<ShardStack> stacks;
  for (const auto& [module, kernels] : kernels_by_layer(context)) {
    require_consistent(module, kernels);
    const size_t before = stacks.size();
    for (const Role::Kind role : {Role::kExpertGate, Role::kExpertUp}) {
      const Kernel& kernel = kernels.at(role);
      if (!kernel.is_present()) continue;
      if (stacks.size() > before && stacks.back().name == kernel.name) {
        stacks.back().takes_lanes = true;
      } else {
        stacks.push_back({.name = kernel.name, .axis = kWidthAxis, .weight = {kernel.layer, role}});
      }
      stacks.back().members.push_back(member(kernel, kWidthAxis));
    }
    const Kernel& down = kernels.at(Role::kExpertDown);
    if (!down.is_present()) continue;
    // With no gate or up in the source, a stated width can be meant for nothing else.
    const bool pads = options.pads_down || (stated > 0 && stacks.size() == before);
    const StackMember only = pads ? member(down, kDownWidthAxis) : StackMember{down.planned};
    stacks.push_back({down.name, kDownWidthAxis, {only}});
    stacks.back().weight = {down.layer, Role::kExpertDown};
  }
  for (ShardStack& stack : stacks) {
    stack.shards = shards_of(options);
    stack.in_lanes = options.lanes > 0;
    // Under expert parallelism, a rank has some of the experts whole.
    stack.rank_axis = stack.shards == options.shards ? stack.axis : 0;
  }
  return stacks;
}

}  // namespace tensorferry
