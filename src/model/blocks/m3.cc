#include "model/blocks/m3.h"

#include "base/error.h"

namespace tensorferry {
namespace {

Names in_pathway(Role role, const std::string& name, const std::string& pathway) {
  role.module = pathway;
  return {std::move(role), name, pathway.empty() ? name : ""};
}

}  // namespace

void add_m3_attention(const Module& module, const GroupedAttention& attention,
                      const std::string& pathway) {
  const auto named = [&](Role::Kind role, const std::string& name) {
    return in_pathway(role, pathway.empty() ? name : name + "_" + pathway, pathway);
  };
  const auto project = [&](const Names& names, const Dim& inputs, const Dim& outputs,
                           bool has_bias) {
    module.dense(names, {inputs}, {outputs});
    if (has_bias) module.bias(names, {outputs});
  };
  const Dim embed = module.embed();
  const Dim head{"", attention.head_dim, "head_dim"};
  const Dim queries = Dim{"heads", attention.query_heads, "base_num_query_heads"}.times(head.size);
  const Dim keys = Dim{"kv_heads", attention.kv_heads, "base_num_kv_heads"}.times(head.size);
  project(named(Role::kQuery, "q_proj"), embed, queries.times(attention.gated ? 2 : 1),
          attention.qkv_bias);
  project(named(Role::kKey, "k_proj"), embed, keys, attention.qkv_bias);
  project(named(Role::kValue, "v_proj"), embed, keys, attention.qkv_bias);
  project(named(Role::kOut, "o_proj"), queries, embed, attention.out_bias);
  if (attention.qk_norm == QkNorm::kNone) return;
  module.norm(named(Role::kQueryNorm, "q_norm"), head);
  module.norm(named(Role::kKeyNorm, "k_norm"), head);
}

void add_m3_mlp(const Module& mlp, const Dim& inner, const std::string& pathway) {
  mlp.dense(in_pathway(Role::kGate, "gate_proj", pathway), {mlp.embed()}, {inner});
  mlp.dense(in_pathway(Role::kUp, "up_proj", pathway), {mlp.embed()}, {inner});
  mlp.dense(in_pathway(Role::kDown, "down_proj", pathway), {inner}, {mlp.embed()});
}

void add_m3_shared_expert(const Module& mlp, const Dim& inner) {
  mlp.dense({Role::kSharedGate, "gate_proj", "gate_proj"}, {mlp.embed()}, {inner});
  mlp.dense({Role::kSharedUp, "up_proj", "up_proj"}, {mlp.embed()}, {inner});
  mlp.dense({Role::kSharedDown, "down_proj", "down_proj"}, {inner}, {mlp.embed()});
}

void add_m3_experts(const Module& module, const Experts& experts) {
  Dim each = Dim::slot(kExpertAxis, 0, experts.count);
  each.setting = "num_experts";
  const Dim embed = module.embed("embed_moe");
  const Dim inner{"mlp_moe", experts.mlp, "base_moe_mlp_dim"};
  const bool hf_fuses = module.model().variant.fused_hf_experts;
  for (const int64_t index : {0, 1}) {
    const char* apart = index == 0 ? "{}.gate_proj.weight" : "{}.up_proj.weight";
    Weight& weight = module.kernel({index == 0 ? Role::kExpertGate : Role::kExpertUp,
                                    "gate_up_proj", hf_fuses ? "gate_up_proj" : apart},
                                   {each, embed}, {Dim::slot(kActivationsAxis, index, 2), inner});
    if (hf_fuses) weight.hf.within(1, 2 * experts.mlp, index * experts.mlp);
  }
  module.kernel({Role::kExpertDown, "down_proj", hf_fuses ? "down_proj" : "{}.down_proj.weight"},
                {each, inner}, {embed});
}

void add_m3_router(const Module& moe, const std::string& tensor, const Experts& experts) {
  const std::string hf = tensor.substr(0, tensor.find('.')) + ".weight";
  moe.kernel({Role::kRouter, tensor, hf}, {moe.embed()}, {{"", experts.count, "num_experts"}});
}

OuterNames m3_outer_names() {
  return {.embedding = "embed_tokens.embedding",
          .final_norm = "norm.weight",
          .head = "lm_head.kernel",
          .has_mtp_block = false};
}

void require_m3(const ModelSettings& settings) {
  if (settings.flag("use_m3_model"_key)) return;
  fail("MaxText builds {} only with its m3 back end. Pass use_m3_model=true.",
       settings.text("model_name"_key));
}

void require_one_mtp_layer(const Architecture& a) {
  if (a.mtp_layers > 1)
    fail("mtp_num_layers={} must be 0 or 1 for {}.", a.mtp_layers, a.family->title);
}

}  // namespace tensorferry
