#include "forward/conventions/conventions.h"

#include "base/error.h"

namespace tensorferry {

RoleAxes axes_of(const std::string& role, const Architecture& a) {
  static const std::map<std::string, RoleAxes> roles = {
      {"embedding", {{"embed_vocab"}, {"vocab"}}},
      {"head", {{"embed_vocab"}, {"vocab"}}},
      {"query", {{"embed"}, {"q_heads", "kv"}}},
      {"key", {{"embed"}, {"kv_heads", "kv"}}},
      {"value", {{"embed"}, {"kv_heads", "kv"}}},
      {"query_bias", {{}, {"q_heads", "kv"}}},
      {"key_bias", {{}, {"kv_heads", "kv"}}},
      {"value_bias", {{}, {"kv_heads", "kv"}}},
      {"out", {{"heads", "kv"}, {"embed"}}},
      {"gate", {{"embed"}, {"mlp"}}},
      {"up", {{"embed"}, {"mlp"}}},
      {"down", {{"mlp"}, {"embed"}}},
      {"query_down", {{"embed"}, {"q_lora_up_proj"}}},
      {"query_up", {{"q_lora"}, {"q_heads", "kv"}}},
      {"kv_down", {{"embed"}, {"kv_lora_up_proj"}}},
      {"kv_up", {{"kv_lora"}, {"kv_heads", "kv_head_dim"}}},
      {"out_bias", {{}, {"embed"}}},
      {"sinks", {{}, {""}}},
      {"router", {{"embed"}, {""}}},
      {"router_bias", {{}, {""}}},
      {"expert_gate", {{"embed_moe"}, {"mlp_moe"}}},
      {"expert_up", {{"embed_moe"}, {"mlp_moe"}}},
      {"expert_down", {{"mlp_moe"}, {"embed_moe"}}},
      {"expert_gate_bias", {{}, {"mlp_moe"}}},
      {"expert_up_bias", {{}, {"mlp_moe"}}},
      {"expert_down_bias", {{}, {""}}},
      {"shared_damper", {{"embed"}, {""}}},
      {"linear_convolution", {{"", ""}, {""}}},
      {"linear_decay", {{}, {""}}},
      {"linear_step_bias", {{}, {""}}},
      {"linear_out", {{"gdn_head"}, {"embed"}}}};
  if (role.ends_with("norm")) return {{}, {a.linear ? "" : "norm"}};
  if (role == "router" && a.latent) return {{"embed_moe"}, {""}};
  if (role == "out" && a.gated_queries) return {{"mlp"}, {"embed"}};
  if (roles.contains(role)) return roles.at(role);
  if (role.starts_with("linear_")) return {{"embed"}, {"gdn_head"}};
  return roles.at(replace_all(role, "shared_", ""));
}

const Tensor& require_tensor(const WeightTree& tree, const std::string& name) {
  if (const Tensor* tensor = tree.find(name)) return *tensor;
  throw ShapeError("missing-tensor",
                   fmt::format("{} is not in the checkpoint", tree.stored_name(name)),
                   "Check the model's name, or convert again.", tree.stored_name(name));
}

void fail_rank(const Tensor& tensor, size_t expected) {
  throw ShapeError("shape-mismatch",
                   fmt::format("{} is {}, where {} axes are needed", tensor.name,
                               format_shape(tensor.shape), expected),
                   "Convert again.", tensor.name);
}

}  // namespace tensorferry
