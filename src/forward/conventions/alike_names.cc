#include "forward/conventions/alike_names.h"

#include <map>

namespace tensorferry {
namespace {

std::string module_among(const std::map<Role::Kind, const char*>& names, const std::string& parent,
                         const Role& role) {
  return names.contains(role.kind) ? parent + names.at(role.kind) : "";
}

std::string delta_attention_module(const Role& role) {
  if (role.kind == Role::kLinearConvolution) return "self_attn." + role.module + "_conv1d";
  if (role.kind == Role::kLinearA)
    return role.module == "down" ? "self_attn.f_a_proj" : "self_attn.f_b_proj";
  return module_among({{Role::kLinearQuery, "q_proj"},
                       {Role::kLinearKey, "k_proj"},
                       {Role::kLinearValue, "v_proj"},
                       {Role::kLinearZ, "g_proj"},
                       {Role::kLinearB, "b_proj"},
                       {Role::kLinearDecay, "A_log"},
                       {Role::kLinearStepBias, "dt_bias"},
                       {Role::kLinearNorm, "o_norm"},
                       {Role::kLinearOut, "o_proj"}},
                      "self_attn.", role);
}

std::string gated_residual_module(const Role& role) {
  const char* parent = role.module == Role::kOfHead  ? "hyper_connection_mixer."
                       : role.module == Role::kOfMlp ? "mlp_hyper_connection."
                                                     : "attn_hyper_connection.";
  return module_among({{Role::kHyperNorm, "hc_norm"},
                       {Role::kHyperMixDown, "input_mix_weight_down"},
                       {Role::kHyperMixUp, "input_mix_weight_up"},
                       {Role::kHyperPost, "block_inject_weight"}},
                      parent, role);
}

}  // namespace

std::string module_named_alike(const Role& role, const Architecture& a, int64_t layer) {
  if (role.kind == Role::kResidualNorm || role.kind == Role::kResidualScore) {
    const char* stem = role.module == Role::kOfHead  ? "output_attn"
                       : role.module == Role::kOfMlp ? "mlp"
                                                     : "self_attention";
    return stem + std::string(role.is_norm() ? "_res_norm" : "_res_proj");
  }
  if (const LinearAttention* linear = a.layer(layer).linear();
      linear != nullptr && linear->decays_by_channel)
    return delta_attention_module(role);
  if (!a.hyper_connections || a.hyper_connections->low_rank == 0) return "";
  return gated_residual_module(role) +
         module_among({{Role::kIndexerQuery, "index_qk_proj"},
                       {Role::kIndexerQueryNorm, "q_layernorm"},
                       {Role::kIndexerKeyNorm, "k_layernorm"}},
                      "self_attn.indexer.", role) +
         module_among({{Role::kNgramEmbedding, "ple_embedding.ngram_embedding"},
                       {Role::kNgramKey, "key_proj"},
                       {Role::kNgramValue, "value_proj"},
                       {Role::kNgramKeyNorm, "norm_key"},
                       {Role::kNgramQueryNorm, "norm_query"},
                       {Role::kNgramConvNorm, "norm_conv"},
                       {Role::kNgramConvolution, "conv1d"}},
                      "ple.", role);
}

}  // namespace tensorferry
