#include "forward/conventions/conventions.h"

#include "base/error.h"

namespace tensorferry {

namespace {

RoleAxes axes_of_kind(Role::Kind kind, const LayerSpec& layer) {
  switch (kind) {
    case Role::kEmbedding:
    case Role::kHead:
    case Role::kPerLayerEmbedding:
      return {{"embed_vocab"}, {"vocab"}};
    case Role::kQuery:
    case Role::kAttentionGate:
      return {{"embed"}, {"q_heads", "kv"}};
    case Role::kKey:
    case Role::kValue:
      return {{"embed"}, {"kv_heads", "kv"}};
    case Role::kOutDown:
      return {{"q_heads"}, {"o_lora_up_proj"}};
    case Role::kIndexerQuery:
      return {{"q_lora"}, layer.compressed() != nullptr ? Strings{""} : Strings{"q_heads", "kv"}};
    case Role::kIndexerWeights:
      return {{"embed"}, {layer.compressed() != nullptr ? "" : "q_heads"}};
    case Role::kIndexerKeyNorm:
      return {{}, {"norm"}};
    case Role::kIndexerKey:
    case Role::kCompressorKv:
    case Role::kCompressorGate:
      return {{"embed"}, {"kv"}};
    case Role::kCompressorPositions:
    case Role::kHashTable:
      return {{""}, {""}};
    case Role::kHyperPre:
    case Role::kHyperPost:
    case Role::kHyperRes:
      return {{"activation_embed"}, {""}};
    case Role::kOut:
      if (layer.compressed() != nullptr) return {{"o_lora"}, {"embed"}};
      if (layer.grouped() != nullptr && layer.grouped()->gated) return {{"mlp"}, {"embed"}};
      return {{"heads", "kv"}, {"embed"}};
    case Role::kGate:
    case Role::kUp:
    case Role::kSharedGate:
    case Role::kSharedUp:
    case Role::kPerLayerModelProjection:
    case Role::kPerLayerInputGate:
      return {{"embed"}, {"mlp"}};
    case Role::kDown:
    case Role::kSharedDown:
    case Role::kPerLayerProjection:
      return {{"mlp"}, {"embed"}};
    case Role::kQueryDown:
      return {{"embed"}, {"q_lora_up_proj"}};
    case Role::kQueryUp:
      return {{"q_lora"}, {"q_heads", "kv"}};
    case Role::kKvDown:
      return {{"embed"}, {"kv_lora_up_proj"}};
    case Role::kKvUp:
      return {{"kv_lora"}, {"kv_heads", "kv_head_dim"}};
    case Role::kRouter:
      return {{layer.latent() != nullptr && !layer.latent()->gated ? "embed_moe" : "embed"}, {""}};
    case Role::kRouterScale:
      return {{}, {"norm"}};
    case Role::kPerExpertScale:
      return {{}, {kExpertAxis}};
    case Role::kExpertGate:
    case Role::kExpertUp:
      return {{"embed_moe"}, {"mlp_moe"}};
    case Role::kExpertDown:
      return {{"mlp_moe"}, {"embed_moe"}};
    case Role::kSharedExpertGate:
      return {{"embed"}, {""}};
    case Role::kLinearQkvz:
    case Role::kLinearBa:
    case Role::kLinearQkv:
    case Role::kLinearZ:
    case Role::kLinearB:
    case Role::kLinearA:
      return {{"embed"}, {"gdn_head"}};
    case Role::kLinearConvolution:
      return {{"", ""}, {""}};
    case Role::kLinearOut:
      return {{"gdn_head"}, {"embed"}};
    case Role::kSinks:
    case Role::kLinearDecay:
    case Role::kLinearStepBias:
    case Role::kLayerScalar:
    case Role::kHyperPreScale:
    case Role::kHyperPostScale:
    case Role::kHyperResScale:
      return {{}, {""}};
    default:
      throw std::logic_error("the forward pass has no axes for " + Role(kind).name());
  }
}

}  // namespace

RoleAxes axes_of(const Role& role, const LayerSpec& layer, bool shards_norms) {
  if (role.is_norm()) return {{}, {shards_norms ? "norm" : ""}};
  if (!role.is_bias) return axes_of_kind(role.kind, layer);
  if (role.kind == Role::kExpertDown) return {{}, {""}};
  return {{}, axes_of_kind(role.kind, layer).outputs};
}

bool is_table(const Role& role) {
  return role == Role::kEmbedding || role == Role::kPerLayerEmbedding || role == Role::kHashTable ||
         role.kind == Role::kCompressorPositions;
}

Param part_of_mixes(const Param& all, const Role& role, const HyperConnections& how) {
  const bool is_scale = role.kind >= Role::kHyperPreScale;
  const int64_t index = role.kind - (is_scale ? Role::kHyperPreScale : Role::kHyperPre);
  const int64_t size = is_scale ? 1 : how.streams;
  const int64_t res_size = how.sinkhorn_iterations > 0 ? size * size : 0;
  if (all.outputs != Shape{2 * size + res_size}) {
    throw ShapeError("shape-mismatch",
                     fmt::format("{} is {}, which does not suit {} streams", all.tensor->name,
                                 format_shape(all.tensor->shape), how.streams),
                     "Correct the number of streams, or convert again.", all.tensor->name);
  }
  return all.output_range(index * size, index == 2 ? res_size : size);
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
