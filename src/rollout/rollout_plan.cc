#include "rollout/rollout_plan.h"

#include <algorithm>

#include "base/error.h"
#include "plan/computation.h"
#include "plan/fp8_forms.h"
#include "rollout/fp8_layouts.h"
#include "rollout/layouts.h"
#include "rollout/target_check.h"
#include "weight_tree/hash_tables.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxShards = 65536;

void require_sane_rank(const RolloutOptions& options, int64_t rank) {
  if (!is_vllm(options.sampler))
    fail("this sampler divides whole tensors among its ranks by itself. Leave the rank out.");
  if (rank < 0 || rank >= options.shards)
    fail("the rank must be from 0 to {}, not {}.", options.shards - 1, rank);
  if (options.expert_shards > 1 && options.expert_shards != options.shards)
    fail("a rank's share needs the experts' shard count to be 1 or {}.", options.shards);
}

void require_sane(const RolloutOptions& options) {
  if (options.shards < 1 || options.shards > kMaxShards) {
    fail("the shard count must be from 1 to {}, not {}.", kMaxShards, options.shards);
  }
  if (options.expert_shards < 0 || options.expert_shards > kMaxShards) {
    fail("the experts' shard count must be from 1 to {}, not {}.", kMaxShards,
         options.expert_shards);
  }
  if (options.request.keeps_fp8() && !options.quantization.scheme)
    fail("weight_dtype is FP8, which needs scales. Pass --quantize fp8 (quantize=).");
  if (options.rank) require_sane_rank(options, *options.rank);
  if (options.lanes != 0 && options.lanes != kLanes) {
    fail("lanes must be {} or left out, not {}.", kLanes, options.lanes);
  }
}

// The embedding comes before the layers, and the rest after them.
std::pair<int, int64_t> place_in_model(const ShardStack& stack) {
  const auto& [layer, role] = stack.weight;
  if (role.tower != Tower::kNone) return {3, layer};
  return {role == Role::kEmbedding ? 0 : layer >= 0 ? 1 : 2, layer};
}

std::vector<ShardStack> layout_of(const LayoutContext& context) {
  const RolloutOptions& options = context.options;
  std::vector<ShardStack> stacks = options.sampler == Sampler::kDirect   ? direct_layout(context)
                                   : options.sampler == Sampler::kNative ? native_layout(context)
                                   : options.sampler == Sampler::kHf     ? hf_layout(context)
                                                                         : released_layout(context);
  std::sort(stacks.begin(), stacks.end(), [&](const ShardStack& a, const ShardStack& b) {
    if (options.is_in_layer_order && place_in_model(a) != place_in_model(b))
      return place_in_model(a) < place_in_model(b);
    const size_t first = a.members[0].planned.moves[0].source;
    const size_t second = b.members[0].planned.moves[0].source;
    return first != second ? first < second : natural_less(a.name, b.name);
  });
  for (ShardStack& stack : stacks) {
    stack.rank = options.rank.value_or(0);
    stack.ranks = options.rank ? options.shards : 1;
  }
  return stacks;
}

void resolve_aliases(Aliases aliases, RolloutPlan& rollout) {
  rollout.plan.sources = aliases.stored(rollout.plan.sources);
  for (ShardStack& stack : rollout.stacks) {
    for (StackMember& member : stack.members) {
      for (Move& move : member.planned.moves) aliases.resolve(move);
    }
  }
}

DType own_dtype(const std::vector<Move>& moves, const std::vector<Tensor>& sources) {
  DType dtype = sources[moves[0].source].dtype;
  for (const Move& move : moves) dtype = common_type(dtype, sources[move.source].dtype);
  return dtype;
}

void take_target_dtypes(Plan& plan, const std::vector<TensorInfo>& target, Notes& notes) {
  const std::vector<const TensorInfo*> partners = pair_with_target(plan.outputs, target);
  Strings cast;
  for (size_t i = 0; i < partners.size(); ++i) {
    if (partners[i] == nullptr || partners[i]->dtype == plan.outputs[i].dtype) continue;
    // Codes are never cast, and neither is anything to codes.
    if (plan.outputs[i].dtype == DType::kFloat8E4M3 ||
        (plan.moves[i].empty() && !is_plain_float(partners[i]->dtype)))
      continue;
    plan.outputs[i].dtype = partners[i]->dtype;
    cast.push_back(plan.outputs[i].name);
  }
  require_matching_target(plan.outputs, target);
  if (!cast.empty()) notes.say(fmt::format("casting {} to the target's dtypes.", list_some(cast)));
}

void require_castable(const Plan& plan) {
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const OutputTensor& output = plan.outputs[i];
    const DType dtype = moved_dtype(plan, i);
    for (const Move& move : plan.moves[i]) {
      const Tensor& source = plan.sources[move.source];
      if ((source.dtype == dtype && move.arithmetic.is_none()) ||
          (is_plain_float(source.dtype) && is_plain_float(dtype))) {
        continue;
      }
      fail("{} is {}, and cannot be {} to {} for {}. Use floats of 16 bits or more on both sides.",
           source.name, name_of(source.dtype), move.arithmetic.is_none() ? "cast" : "rescaled",
           name_of(output.dtype), output.name);
    }
  }
}

void warn_of_mixed_dtypes(const Plan& plan, Notes& notes) {
  std::map<DType, Strings> names;
  for (const OutputTensor& output : plan.outputs) {
    if (!is_hash_table(output.name)) names[output.dtype].push_back(output.name);
  }
  if (names.empty()) return;
  const DType usual =
      std::max_element(names.begin(), names.end(), [](const auto& a, const auto& b) {
        return a.second.size() < b.second.size();
      })->first;
  for (const auto& [dtype, odd] : names) {
    if (dtype == usual) continue;
    notes.warn(
        fmt::format("in a {0} model, these stay {1}: {2}. If the sampler has them in {0}, set "
                    "weight_dtype={0}.",
                    name_of(usual), name_of(dtype), list_some(odd)));
  }
}

}  // namespace

RolloutPlan plan_rollout(Checkpoint checkpoint, const RolloutOptions& options, Notes& notes) {
  require_sane(options);
  const std::optional<DType> dtype = options.request.dtype_with(options.dtype);
  RolloutSource source = identify_source(std::move(checkpoint), options, notes);
  if (options.quantization.scheme) lay_out_for_fp8(*options.quantization.scheme, source.model);
  const LayoutContext context{source, options};
  // Not one nested initialiser: GCC 12 destroys its members twice if a later one throws.
  RolloutPlan rollout;
  rollout.plan.sources = context.numbers.tensors();
  rollout.stacks = layout_of(context);
  rollout.source_text =
      source.tree.side == Side::kHf
          ? fmt::format("{}, {}", source.tree.layout, source.model.architecture.family->title)
          : fmt::format("{}, {}", source.model.name(),
                        source.model.form.scanned ? "scanned" : "unscanned");
  require_dividing(rollout.stacks);
  resolve_aliases(source.aliases, rollout);

  Plan& plan = rollout.plan;
  bool used_lanes = false;
  for (const ShardStack& stack : rollout.stacks) {
    PlannedTensor planned = arrange(stack);
    const DType own = own_dtype(planned.moves, plan.sources);
    // A narrower type would name other experts.
    const DType type = is_hash_table(stack.name) ? own : dtype.value_or(own);
    checked_bytes(planned.shape, size_of(type), stack.name);
    plan.outputs.push_back({{stack.name, type, planned.shape}, {}});
    plan.moves.push_back(std::move(planned.moves));
    used_lanes |= stack.takes_lanes;
  }
  if (options.lanes > 0 && !used_lanes) {
    notes.warn(
        "lanes change nothing here: they order fused experts, which the native target has, and the "
        "direct one with prefuse_moe_weights=true.");
  }
  if (!options.like) warn_of_mixed_dtypes(plan, notes);
  if (options.quantization.scheme) roll_out_as_fp8(source.model, options, rollout, notes);
  if (options.like) take_target_dtypes(plan, *options.like, notes);
  require_finite_dequantizing(plan);
  require_castable(plan);
  return rollout;
}

Checkpoint open_rollout_source(const Path& path, Notes& notes) {
  return open_checkpoint(path, notes, is_rollout_weight);
}

}  // namespace tensorferry
