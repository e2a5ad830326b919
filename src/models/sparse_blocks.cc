#include "models/sparse_blocks.h"

#include "base/error.h"
#include "models/blocks.h"

namespace tensorferry {

void add_latent_attention(WeightList& weights, const std::string& module) {
  const Architecture& a = weights.architecture();
  const LatentAttention& latent = *a.latent;
  const auto kernel = [&](const char* role, const char* maxtext, const char* hf, const Dims& inputs,
                          const Dims& outputs) {
    weights.kernel({role, fmt::format("{}.{}.kernel", module, maxtext),
                    fmt::format("self_attn.{}.weight", hf)},
                   inputs, outputs);
  };
  const auto heads = [&](const char* logical) {
    return Dim{logical, a.query_heads, "base_num_query_heads"};
  };
  const auto query_rank = [&](const char* logical) {
    return Dim{logical, latent.query_rank, "q_lora_rank"};
  };
  const auto kv_rank = [&](const char* logical) {
    return Dim{logical, latent.kv_rank, "kv_lora_rank"};
  };

  const Dims query = {heads("q_heads"), {"kv", latent.plain_dim + latent.rotary_dim}};
  if (latent.query_rank == 0) {
    kernel("query", "query", "q_proj", {embed_dim(a)}, query);
  } else {
    kernel("query_down", "wq_a", "q_a_proj", {embed_dim(a)}, {query_rank("q_lora_up_proj")});
    weights.vector({"query_norm", module + ".q_norm.scale", "self_attn.q_a_layernorm.weight"},
                   {query_rank("norm")});
    kernel("query_up", "wq_b", "q_b_proj", {query_rank("q_lora")}, query);
  }
  kernel("kv_down", "wkv_a", "kv_a_proj_with_mqa", {embed_dim(a)},
         {{"kv_lora_up_proj", latent.kv_rank + latent.rotary_dim}});
  weights.vector({"kv_norm", module + ".kv_norm.scale", "self_attn.kv_a_layernorm.weight"},
                 {kv_rank("norm")});
  kernel("kv_up", "wkv_b", "kv_b_proj", {kv_rank("kv_lora")},
         {heads("kv_heads"), {"kv_head_dim", latent.plain_dim + latent.value_dim}});
  kernel("out", "out", "o_proj", {heads("heads"), {"kv", latent.value_dim, "v_head_dim"}},
         {embed_dim(a)});
}

void add_routed_experts(WeightList& weights, const std::string& module) {
  const Architecture& a = weights.architecture();
  const Experts& experts = *a.experts;
  const Dim each = weights.experts_dim();
  const Dim embed = embed_dim(a, "embed_moe");
  const Dim choices{"", experts.count, "num_experts"};
  // Beside shared experts, MaxText keeps the router whole across the expert axis.
  weights.kernel({"router", module + ".gate.kernel", "mlp.gate.weight"},
                 {experts.shared > 0 ? embed : embed_dim(a)}, {choices});
  if (experts.router_bias) {
    weights.vector({"router_bias", module + ".gate.bias", "mlp.gate.e_score_correction_bias"},
                   {choices});
  }

  // Padding widens the inputs' kernels, and not the output's.
  const int64_t padded = weights.model().settings.integer("padded_base_moe_mlp_dim");
  const int64_t width = std::max(padded, experts.mlp);
  const bool fused = weights.model().form.fused_experts;
  const Dim inner{"mlp_moe", experts.mlp, "base_moe_mlp_dim"};
  const Dim wide{inner.logical, experts.mlp, fused || padded > 0 ? "" : inner.setting};
  for (const int index : {0, 1}) {
    const char* role = index == 0 ? "gate" : "up";
    const std::string name = fmt::format("{}.wi_{}", module, index);
    weights.kernel({fmt::format("expert_{}", role), fused ? module + ".wi" : name,
                    fmt::format("mlp.experts.{{}}.{}_proj.weight", role)},
                   {each, embed},
                   {fused ? wide.within(2 * width, index * width) : wide.within(width)});
    if (experts.biases)
      weights.vector({fmt::format("expert_{}_bias", role), name + "_bias", ""}, {each, inner});
  }
  weights.kernel({"expert_down", module + ".wo", "mlp.experts.{}.down_proj.weight"}, {each, inner},
                 {embed});
  if (experts.biases)
    weights.vector({"expert_down_bias", module + ".wo_bias", ""}, {each, embed_dim(a, "")});
}

}  // namespace tensorferry
