// vLLM's own model: Hugging Face's tensors, with those that it multiplies at once stacked by shard.

#include <algorithm>

#include "base/error.h"
#include "model/families/families.h"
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

std::vector<Fusion> fusions_of(const Model& model, bool splits_linear_attention) {
  const Architecture& a = model.architecture;
  std::vector<Fusion> fusions = {
      {"qkv_proj",
       {{"q_proj", a.query_heads, "query heads"},
        {"k_proj", a.kv_heads, "KV heads", true},
        {"v_proj", a.kv_heads, "KV heads", true}}},
      {"gate_up_proj",
       {{"gate_proj", 0, "columns of an MLP"}, {"up_proj", 0, "columns of an MLP"}}}};
  if (!splits_linear_attention) return fusions;
  const int64_t heads = a.linear->key_heads;
  const int64_t keys = a.linear->keys();
  const int64_t values = a.linear->values();
  const char* noun = "key heads of linear attention";
  fusions.push_back({"in_proj_qkvz",
                     {{"in_proj_qkv", heads, noun, false, 0, keys},
                      {"in_proj_qkv", heads, noun, false, keys, keys},
                      {"in_proj_qkv", heads, noun, false, 2 * keys, values},
                      {"in_proj_z", heads, noun}}});
  fusions.push_back({"in_proj_ba", {{"in_proj_b", heads, noun}, {"in_proj_a", heads, noun}}});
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

void require_known_form(const Model& model) {
  const Architecture& a = model.architecture;
  if (!a.latent && !(a.experts && a.experts->biases)) return;
  fail(
      "there is no native target for {}: vLLM rebuilds its {} as it loads them. Use the hf or the "
      "direct target.",
      a.family->names().title, a.latent ? "latent attention weights" : "biased experts");
}

}  // namespace

std::vector<ShardStack> native_layout(const LayoutContext& context) {
  const Model& model = context.source.model;
  require_known_form(model);
  std::vector<Weight> weights = weights_of(model);
  std::erase_if(weights, [](const Weight& w) { return is_expert_kernel(w) && !w.hf.name.empty(); });
  const std::map<std::string, PlannedTensor> planned_tensors = planned_hf_tensors(context, weights);
  const bool is_qwen35 = model.architecture.family == &qwen3_5();
  const std::vector<Fusion> fusions = fusions_of(model, is_qwen35);

  std::vector<ShardStack> stacks = expert_stacks(context);
  for (const auto& [name, planned] : planned_tensors) {
    const Fusion* fusion = fusion_for(name, fusions);
    if (fusion == nullptr) {
      stacks.push_back({name, 0, {{planned}}});
      continue;
    }
    ShardStack stack = fuse(name, *fusion, planned_tensors);
    stack.shards = context.options.shards;
    if (name == sibling(name, fusion->ingredients[0].module)) stacks.push_back(std::move(stack));
  }
  for (ShardStack& stack : stacks) {
    stack.name = (is_qwen35 ? "vllm_model.language_model." : "vllm_model.") + stack.name;
  }
  return stacks;
}

}  // namespace tensorferry
