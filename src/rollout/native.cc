// vLLM's own model: Hugging Face's tensors, with those that it multiplies at once stacked by shard.

#include <algorithm>

#include "base/error.h"
#include "model/blocks/embedding.h"
#include "model/family.h"
#include "rollout/layouts.h"

namespace tensorferry {
namespace {

// A module of Hugging Face's, or some of its rows.
struct Ingredient {
  std::string module;
  int64_t units = 0;  // 0 where it can be cut at any row.
  std::string noun;
  bool repeats = false;
  int64_t first = 0;
  int64_t rows = 0;  // 0 for all.
};

struct Fusion {
  std::string module;
  std::vector<Ingredient> ingredients;
};

Fusion qkv_fusion(const Heads& heads, bool k_eq_v) {
  return {"qkv_proj",
          {{"q_proj", heads.query_heads, "query heads"},
           {"k_proj", heads.kv_heads, "KV heads", true},
           {k_eq_v ? "k_proj" : "v_proj", heads.kv_heads, "KV heads", true}}};
}

// Those of the layer that holds this weight.
std::vector<Fusion> fusions_beside(const Weight& weight, const Architecture& a, Sampler sampler) {
  if (weight.role.tower != Tower::kNone)
    return {qkv_fusion({a.vision->heads, a.vision->heads}, false)};
  const LayerSpec& layer = a.layer(weight.layer);
  std::vector<Fusion> fusions;
  if (layer.experts || a.family->vllm.fuses_mlp_without_experts || sampler != Sampler::kNative) {
    fusions.push_back(
        {"gate_up_proj",
         {{"gate_proj", 0, "columns of an MLP"}, {"up_proj", 0, "columns of an MLP"}}});
  }
  const LinearAttention* linear = layer.linear();
  if (linear == nullptr) {
    fusions.push_back(qkv_fusion(layer.heads(), layer.grouped()->k_eq_v));
    return fusions;
  }
  const int64_t heads = linear->key_heads;
  const int64_t keys = linear->keys();
  const char* noun = "key heads of linear attention";
  fusions.push_back({"in_proj_qkvz",
                     {{"in_proj_qkv", heads, noun, false, 0, keys},
                      {"in_proj_qkv", heads, noun, false, keys, keys},
                      {"in_proj_qkv", heads, noun, false, 2 * keys, linear->values()},
                      {"in_proj_z", heads, noun}}});
  fusions.push_back({"in_proj_ba", {{"in_proj_b", heads, noun}, {"in_proj_a", heads, noun}}});
  if (sampler == Sampler::kVllm) {
    fusions.push_back({"conv1d",
                       {{"conv1d", heads, noun, false, 0, keys},
                        {"conv1d", heads, noun, false, keys, keys},
                        {"conv1d", heads, noun, false, 2 * keys, linear->values()}}});
  }
  return fusions;
}

// The name with its last module replaced.
std::string sibling(const std::string& name, const std::string& module) {
  Strings parts = split(name, '.');
  parts[parts.size() - 2] = module;
  return join(parts, ".");
}

const Fusion* fusion_for(const std::string& name, const std::vector<Fusion>& fusions) {
  for (const Fusion& fusion : fusions) {
    for (const Ingredient& ingredient : fusion.ingredients) {
      if (sibling(name, ingredient.module) == name) return &fusion;
    }
  }
  return nullptr;
}

ShardStack fuse(const std::string& name, const Fusion& fusion,
                const std::map<std::string, PlannedTensor>& planned_tensors) {
  ShardStack stack{sibling(name, fusion.module)};
  for (const Ingredient& part : fusion.ingredients) {
    const auto found = planned_tensors.find(sibling(name, part.module));
    if (found == planned_tensors.end()) {
      fail(
          "{} also needs the weights of {}, which the source lacks. Give all of its parts, or "
          "none.",
          stack.name, part.module);
    }
    const PlannedTensor& planned = found->second;
    stack.members.push_back({part.rows > 0 ? section(planned, 0, part.first, part.rows) : planned,
                             part.units > 0 ? part.units : planned.shape[0], part.noun,
                             part.repeats});
  }
  return stack;
}

// Of a tensor that is not fused.
std::optional<size_t> rank_axis_of(const Role& role) {
  switch (role.kind) {
    case Role::kEmbedding:
    case Role::kHead:
    case Role::kGate:
    case Role::kUp:
    case Role::kLinearQkvz:
    case Role::kLinearBa:
    case Role::kLinearDecay:
    case Role::kLinearStepBias:
      return 0;
    case Role::kOut:
    case Role::kDown:
    case Role::kSharedDown:
    case Role::kLinearOut:
      return role.is_bias ? std::nullopt : std::optional<size_t>(1);
    default:
      return std::nullopt;
  }
}

void require_known_form(const Model& model, const RolloutOptions& options) {
  const Architecture& a = model.architecture;
  const std::string target = sampler_names()[static_cast<size_t>(options.sampler)];
  const char* why = a.family->vllm.why_no_layout;
  if (a.latent() != nullptr) why = "vLLM rebuilds its latent attention weights as it loads them";
  if (a.experts() != nullptr && a.experts()->biases)
    why = "vLLM rebuilds its biased experts as it loads them";
  if (why != nullptr)
    fail("there is no {} target for {}: {}. Use the hf or the direct target.", target,
         a.family->title, why);
  const bool takes_tower =
      a.family->vllm.takes_vision_tower && options.sampler == Sampler::kNative && !options.rank;
  if (a.vision && a.family->converts() && !takes_tower) {
    fail(
        "there is no {} target for the vision tower of {}. Use the hf or the direct target, or "
        "leave the tower out with use_multimodal=false.",
        target, a.family->title);
  }
}

}  // namespace

std::vector<ShardStack> fused_stacks(const LayoutContext& context) {
  const Model& model = context.source.model;
  require_known_form(model, context.options);
  std::vector<Weight> weights = weights_of(model);
  std::erase_if(weights, [](const Weight& w) { return is_expert_kernel(w) && !w.hf.name.empty(); });
  const std::map<std::string, PlannedTensor> planned_tensors = planned_hf_tensors(context, weights);
  std::map<std::string, const Weight*> by_name;
  for (const Weight& weight : weights) by_name.emplace(weight.hf.name, &weight);
  std::vector<ShardStack> stacks = expert_stacks(context);
  for (const auto& [name, planned] : planned_tensors) {
    const Weight& weight = *by_name.at(name);
    const std::vector<Fusion> fusions =
        fusions_beside(weight, model.architecture, context.options.sampler);
    const Fusion* fusion = fusion_for(name, fusions);
    if (fusion == nullptr) {
      stacks.push_back({name, 0, {{planned}}});
      stacks.back().weight = {weight.layer, weight.role};
      stacks.back().rank_axis = rank_axis_of(weight.role);
      continue;
    }
    ShardStack stack = fuse(name, *fusion, planned_tensors);
    stack.shards = context.options.shards;
    stack.weight = {weight.layer, weight.role};
    stack.rank_axis = stack.axis;
    if (name == sibling(name, fusion->ingredients[0].module)) stacks.push_back(std::move(stack));
  }
  return stacks;
}

std::vector<ShardStack> native_layout(const LayoutContext& context) {
  const Architecture& a = context.source.model.architecture;
  const VllmTraits& vllm = a.family->vllm;
  std::vector<ShardStack> stacks = fused_stacks(context);
  const auto embedding = std::ranges::find_if(
      stacks, [](const ShardStack& stack) { return stack.weight.second == Role::kEmbedding; });
  if (embedding != stacks.end() && a.tied && vllm.repeats_tied_head) {
    ShardStack head = *embedding;
    head.name = kHfHead;
    head.weight.second = Role::kHead;
    stacks.push_back(std::move(head));
  }
  for (ShardStack& stack : stacks) {
    for (const auto& [part, own] : vllm.renames) stack.name = replace_all(stack.name, part, own);
    stack.name.insert(0, vllm.prefix);
  }
  return stacks;
}

}  // namespace tensorferry
