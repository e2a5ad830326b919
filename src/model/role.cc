#include "model/role.h"

#include "base/text.h"

namespace tensorferry {
namespace {

struct RoleRow {
  Role::Kind kind;
  const char* name;
  bool is_norm = false;
};

constexpr RoleRow kRoles[] = {
    {Role::kOther, ""},
    {Role::kEmbedding, "embedding"},
    {Role::kHead, "head"},
    {Role::kTiedHead, "tied_head"},
    {Role::kFinalNorm, "final_norm", true},
    {Role::kAttentionNorm, "attention_norm", true},
    {Role::kPostAttentionNorm, "post_attention_norm", true},
    {Role::kMlpNorm, "mlp_norm", true},
    {Role::kPostMlpNorm, "post_mlp_norm", true},
    {Role::kQuery, "query"},
    {Role::kKey, "key"},
    {Role::kValue, "value"},
    {Role::kOut, "out"},
    {Role::kQueryNorm, "query_norm", true},
    {Role::kKeyNorm, "key_norm", true},
    {Role::kValueNorm, "value_norm", true},
    {Role::kSinks, "sinks"},
    {Role::kQueryDown, "query_down"},
    {Role::kQueryDownNorm, "query_down_norm", true},
    {Role::kQueryUp, "query_up"},
    {Role::kKvDown, "kv_down"},
    {Role::kKvDownNorm, "kv_down_norm", true},
    {Role::kKvUp, "kv_up"},
    {Role::kAttentionGate, "attention_gate"},
    {Role::kOutDown, "out_down"},
    {Role::kIndexerQuery, "indexer_query"},
    {Role::kIndexerKey, "indexer_key"},
    {Role::kIndexerKeyNorm, "indexer_key_norm", true},
    {Role::kIndexerWeights, "indexer_weights"},
    {Role::kCompressorKv, "compressor_kv"},
    {Role::kCompressorGate, "compressor_gate"},
    {Role::kCompressorPositions, "compressor_position_bias"},
    {Role::kCompressorNorm, "compressor_norm", true},
    {Role::kHyperNorm, "hc_norm", true},
    {Role::kHyperPre, "hc_pre"},
    {Role::kHyperPost, "hc_post"},
    {Role::kHyperRes, "hc_res"},
    {Role::kHyperPreScale, "hc_pre_scale"},
    {Role::kHyperPostScale, "hc_post_scale"},
    {Role::kHyperResScale, "hc_res_scale"},
    {Role::kHashTable, "hash_table"},
    {Role::kIndexerQueryNorm, "indexer_query_norm", true},
    {Role::kHyperMixDown, "hc_mix_down"},
    {Role::kHyperMixUp, "hc_mix_up"},
    {Role::kResidualNorm, "res_norm", true},
    {Role::kResidualScore, "res_proj"},
    {Role::kLatentDown, "routed_expert_down"},
    {Role::kLatentNorm, "routed_expert_norm", true},
    {Role::kLatentUp, "routed_expert_up"},
    {Role::kNgramEmbedding, "ngram_embedding"},
    {Role::kNgramKey, "ple_key"},
    {Role::kNgramValue, "ple_value"},
    {Role::kNgramKeyNorm, "ple_key_norm", true},
    {Role::kNgramQueryNorm, "ple_query_norm", true},
    {Role::kNgramConvNorm, "ple_conv_norm", true},
    {Role::kNgramConvolution, "ple_convolution"},
    {Role::kLinearQkvz, "linear_qkvz"},
    {Role::kLinearBa, "linear_ba"},
    {Role::kLinearQkv, "linear_qkv"},
    {Role::kLinearQuery, "linear_query"},
    {Role::kLinearKey, "linear_key"},
    {Role::kLinearValue, "linear_value"},
    {Role::kLinearZ, "linear_z"},
    {Role::kLinearB, "linear_b"},
    {Role::kLinearA, "linear_a"},
    {Role::kLinearConvolution, "linear_convolution"},
    {Role::kLinearDecay, "linear_decay"},
    {Role::kLinearStepBias, "linear_step_bias"},
    {Role::kLinearNorm, "linear_norm", true},
    {Role::kLinearOut, "linear_out"},
    {Role::kGate, "gate"},
    {Role::kUp, "up"},
    {Role::kDown, "down"},
    {Role::kRouter, "router"},
    {Role::kRouterScale, "router_scale"},
    {Role::kPerExpertScale, "per_expert_scale"},
    {Role::kExpertGate, "expert_gate"},
    {Role::kExpertUp, "expert_up"},
    {Role::kExpertDown, "expert_down"},
    {Role::kSharedGate, "shared_gate"},
    {Role::kSharedUp, "shared_up"},
    {Role::kSharedDown, "shared_down"},
    {Role::kSharedExpertGate, "shared_expert_gate"},
    {Role::kPostDenseNorm, "post_dense_norm", true},
    {Role::kExpertsNorm, "experts_norm", true},
    {Role::kPostExpertsNorm, "post_experts_norm", true},
    {Role::kLayerScalar, "layer_scalar"},
    {Role::kPerLayerEmbedding, "per_layer_embedding"},
    {Role::kPerLayerModelProjection, "per_layer_model_projection"},
    {Role::kPerLayerProjectionNorm, "per_layer_projection_norm", true},
    {Role::kPerLayerInputGate, "per_layer_input_gate"},
    {Role::kPerLayerProjection, "per_layer_projection"},
    {Role::kPostPerLayerInputNorm, "post_per_layer_input_norm", true},
    {Role::kMtpEmbedding, "mtp_embedding"},
    {Role::kMtpHead, "mtp_head"},
    {Role::kMtpEmbeddingNorm, "embedding_norm", true},
    {Role::kMtpHiddenStateNorm, "hidden_state_norm", true},
    {Role::kMtpProjection, "mtp_projection"},
    {Role::kMtpFinalNorm, "mtp_final_norm", true},
    {Role::kPatches, "patches"},
    {Role::kPositions, "positions"},
    {Role::kProjector, "projector"},
    {Role::kProjectorNorm, "projector_norm", true},
    {Role::kStdBias, "std_bias"},
    {Role::kStdScale, "std_scale"},
};

constexpr bool lists_roles_in_order() {
  size_t number = 0;
  for (const RoleRow& row : kRoles) {
    if (row.kind != number++) return false;
  }
  return number == Role::kStdScale + 1;
}
static_assert(lists_roles_in_order());

std::string tower_name(Tower tower) {
  if (tower == Tower::kNone) return "";
  return tower == Tower::kVision ? "vision" : "audio";
}

}  // namespace

Role Role::bias() const {
  Role role = *this;
  role.is_bias = true;
  return role;
}

bool Role::is_norm() const { return kRoles[kind].is_norm && !is_bias; }

bool Role::is_of_routed_expert() const {
  return kind == kExpertGate || kind == kExpertUp || kind == kExpertDown;
}

Role Role::as_gate() const {
  Role role = *this;
  if (kind == kUp) role.kind = kGate;
  if (kind == kExpertUp) role.kind = kExpertGate;
  if (kind == kSharedUp) role.kind = kSharedGate;
  return role;
}

std::string Role::name() const {
  Strings words = {tower_name(tower), module, kRoles[kind].name, is_bias ? "bias" : ""};
  std::erase(words, "");
  return join(words, "_");
}

std::string Role::label() const { return replace_all(name(), "_", " "); }

std::string Role::row() const { return tower == Tower::kNone ? name() : tower_name(tower); }

}  // namespace tensorferry
