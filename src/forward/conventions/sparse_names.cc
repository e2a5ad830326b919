#include "forward/conventions/sparse_names.h"

#include <map>

namespace tensorferry {
namespace {

using TensorNames = std::map<Role::Kind, std::string>;

std::string name_among(const TensorNames& names, const std::string& module, const Role& role) {
  const auto found = names.find(role.kind);
  return found == names.end() ? "" : module + found->second;
}

bool is_of_indexer(const Role& role) {
  return role.module == Role::kOfIndexer ||
         (role.kind >= Role::kIndexerQuery && role.kind <= Role::kIndexerWeights);
}

std::string joined_mixes_tensor(const Role& role) {
  const std::string part = role.kind >= Role::kHyperPreScale ? "scale"
                           : role.is_bias                    ? "base"
                                                             : "fn";
  if (role.module == Role::kOfHead) return "hc_head.hc_" + part;
  return (role.module == Role::kOfMlp ? "ffn_hc." : "attn_hc.") + part;
}

std::string mhc_tensor(const Role& role) {
  const std::string module = "mhc_" + role.module + ".";
  if (role.kind == Role::kHyperNorm) return module + "mhc_norm.scale";
  constexpr const char* kParts[] = {"pre", "post", "res"};
  if (role.kind >= Role::kHyperPreScale)
    return module + kParts[role.kind - Role::kHyperPreScale] + "_alpha_scale";
  return module + kParts[role.kind - Role::kHyperPre] + (role.is_bias ? "_beta" : "_alpha");
}

}  // namespace

std::string hf_sparse_tensor(const Role& role, const LayerSpec& layer) {
  static const TensorNames indexer = {{Role::kIndexerQuery, "wq_b.weight"},
                                      {Role::kIndexerKey, "wk.weight"},
                                      {Role::kIndexerKeyNorm, "k_norm.weight"},
                                      {Role::kIndexerWeights, "weights_proj.weight"}};
  static const TensorNames compressor = {{Role::kCompressorKv, "kv_proj.weight"},
                                         {Role::kCompressorGate, "gate_proj.weight"},
                                         {Role::kCompressorPositions, "position_bias"},
                                         {Role::kCompressorNorm, "kv_norm.weight"},
                                         {Role::kIndexerQuery, "q_b_proj.weight"},
                                         {Role::kIndexerWeights, "scorer.weights_proj.weight"}};
  static const TensorNames attention = {{Role::kQueryDownNorm, "q_a_norm.weight"},
                                        {Role::kKey, "kv_proj.weight"},
                                        {Role::kKeyNorm, "kv_norm.weight"},
                                        {Role::kOutDown, "o_a_proj.weight"},
                                        {Role::kOut, "o_b_proj.weight"}};
  if (role.is_of_hyper_connection()) return joined_mixes_tensor(role);
  if (role == Role(Role::kIndexerKeyNorm).bias()) return "self_attn.indexer.k_norm.bias";
  if (layer.compressed() == nullptr) return name_among(indexer, "self_attn.indexer.", role);
  if (attention.contains(role.kind)) return name_among(attention, "self_attn.", role);
  return name_among(compressor,
                    is_of_indexer(role) ? "self_attn.compressor.indexer." : "self_attn.compressor.",
                    role);
}

std::string maxtext_sparse_tensor(const Role& role, const LayerSpec& layer, bool joins_mixes) {
  static const TensorNames indexer = {{Role::kIndexerQuery, "wq_b.kernel"},
                                      {Role::kIndexerKey, "wk.kernel"},
                                      {Role::kIndexerKeyNorm, "k_norm.scale"},
                                      {Role::kIndexerWeights, "weights_proj.kernel"}};
  static const TensorNames compressor = {{Role::kCompressorKv, "kv_proj.kernel"},
                                         {Role::kCompressorGate, "gate_proj.kernel"},
                                         {Role::kCompressorPositions, "position_bias"},
                                         {Role::kCompressorNorm, "kv_norm.scale"},
                                         {Role::kIndexerQuery, "q_proj.kernel"},
                                         {Role::kIndexerWeights, "weights_proj.kernel"}};
  static const TensorNames attention = {{Role::kKey, "wkv.kernel"},
                                        {Role::kKeyNorm, "kv_norm.scale"},
                                        {Role::kOutDown, "o_a_proj.kernel"},
                                        {Role::kOut, "o_b_proj.kernel"}};
  if (role.is_of_hyper_connection())
    return joins_mixes || role.module == Role::kOfHead ? joined_mixes_tensor(role)
                                                       : mhc_tensor(role);
  if (role == Role(Role::kIndexerKeyNorm).bias()) return "self_attention.indexer.k_norm.bias";
  if (layer.compressed() == nullptr) return name_among(indexer, "self_attention.indexer.", role);
  if (attention.contains(role.kind)) return name_among(attention, "self_attention.", role);
  const std::string module = layer.compressed()->overlaps ? "self_attention.csa_compressor."
                                                          : "self_attention.hca_compressor.";
  return name_among(compressor, module + (is_of_indexer(role) ? "indexer." : ""), role);
}

}  // namespace tensorferry
