#include "forward/conventions/conventions.h"

#include "base/error.h"
#include "model/family.h"

namespace tensorferry {

namespace {

RoleAxes axes_of_kind(Role::Kind kind, const LayerSpec& layer) {
  switch (kind) {
    case Role::kEmbedding:
    case Role::kHead:
    case Role::kPerLayerEmbedding:
    case Role::kNgramEmbedding:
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
      if (layer.grouped() != nullptr) return {{"embed"}, {""}};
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
    case Role::kHyperMixDown:
    case Role::kHyperMixUp:
    case Role::kNgramKey:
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
      if (layer.experts && layer.experts->latent > 0) return {{"embed_router"}, {""}};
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
    case Role::kLatentUp:
    case Role::kNgramValue:
      return {{""}, {"embed"}};
    case Role::kSharedExpertGate:
    case Role::kResidualScore:
    case Role::kLatentDown:
      return {{"embed"}, {""}};
    case Role::kLinearQkvz:
    case Role::kLinearBa:
    case Role::kLinearQkv:
    case Role::kLinearZ:
    case Role::kLinearB:
    case Role::kLinearA:
      return {{"embed"}, {"gdn_head"}};
    case Role::kLinearConvolution:
    case Role::kNgramConvolution:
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

std::optional<RoleAxes> axes_in_delta_attention(const Role& role) {
  if (role.kind < Role::kLinearQkvz || role.kind > Role::kLinearOut) return std::nullopt;
  if (role.kind == Role::kLinearNorm) return RoleAxes{{}, {""}};
  if (role.kind == Role::kLinearConvolution) return RoleAxes{{"", ""}, {"heads"}};
  if (role.kind == Role::kLinearDecay || role.kind == Role::kLinearStepBias)
    return RoleAxes{{}, {"heads"}};
  if (role.kind == Role::kLinearOut) return RoleAxes{{"heads"}, {"embed"}};
  return RoleAxes{{role.module == "up" ? "" : "embed"}, {role.module == "down" ? "" : "heads"}};
}

}  // namespace

RoleAxes axes_of(const Role& role, const LayerSpec& layer, bool shards_norms) {
  if (const LinearAttention* linear = layer.linear();
      linear != nullptr && linear->decays_by_channel) {
    if (const std::optional<RoleAxes> own = axes_in_delta_attention(role)) return *own;
  }
  if (role == Role::kLatentNorm) return {{}, {""}};
  if (role.is_norm()) return {{}, {shards_norms ? "norm" : ""}};
  if (!role.is_bias) return axes_of_kind(role.kind, layer);
  if (role.kind == Role::kExpertDown) return {{}, {""}};
  return {{}, axes_of_kind(role.kind, layer).outputs};
}

bool is_table(const Role& role) {
  return role == Role::kEmbedding || role == Role::kPerLayerEmbedding || role == Role::kHashTable ||
         role.kind == Role::kNgramEmbedding || role.kind == Role::kCompressorPositions;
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

Shape unflatten(const Tensor& tensor, size_t axis, const Strings& names, int64_t head) {
  const int64_t extent = tensor.shape[axis];
  if (names.size() == 1) return {extent};
  if (extent % head != 0) {
    throw ShapeError("shape-mismatch",
                     fmt::format("{} is {}, and {} is not a number of heads of {}", tensor.name,
                                 format_shape(tensor.shape), extent, head),
                     "Correct head_dim in config.json.", tensor.name);
  }
  return {extent / head, head};
}

std::unique_ptr<Conventions> conventions_of(const WeightTree& tree, const Model& model) {
  if (tree.is_tunix) return tunix_conventions(tree, model);
  if (tree.side == Side::kHf) return hf_conventions(tree, model);
  return model.architecture.family->maxtext.is_m3 ? m3_conventions(tree, model)
                                                  : maxtext_conventions(tree, model);
}

void take_index(Param& param, size_t axis, int64_t index) {
  const Tensor& tensor = *param.tensor;
  if (index >= tensor.shape[axis]) {
    throw ShapeError("shape-mismatch",
                     fmt::format("{} is {}, so axis {} has no entry {}", tensor.name,
                                 format_shape(tensor.shape), axis, index),
                     "Convert again.", tensor.name);
  }
  param.box.start[axis] = index;
  param.box.size[axis] = 1;
  param.stacking_axes.push_back(axis);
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
