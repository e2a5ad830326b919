#include <cmath>

#include "base/error.h"
#include "forward/conventions/alike_names.h"
#include "forward/conventions/conventions.h"
#include "forward/conventions/hf_blocks.h"
#include "forward/conventions/sparse_names.h"
#include "model/family.h"

namespace tensorferry {
namespace {

class HfConventions : public Conventions {
 public:
  HfConventions(const WeightTree& tree, const Model& model)
      : tree_(tree),
        architecture_(model.architecture),
        block_(hf_block(architecture_.family->hf.model_type)),
        moe_(block_.legacy_moe != nullptr && model.variant.legacy_moe_module ? block_.legacy_moe
                                                                             : block_.moe) {
    if (block_.scales_embedding) embedding_scale = std::sqrt(architecture_.embed);
    if (block_.zero_centered_norms) norm_offset = 1;
    shards_norms = block_.shards_norms;
    rope_pairs = architecture_.latent() != nullptr ? architecture_.latent()->rope_interleave
                                                   : block_.rope_pairs;
    experts_inputs_first_ = block_.interleaves_experts || model.variant.hf_experts_inputs_first;
    splits_linear_inputs = block_.splits_linear_inputs;
    if (model.variant.fused_hf_experts) gate_place = GatePlace::kFirstHalf;
    if (block_.interleaves_experts) gate_place = GatePlace::kEvenColumns;
  }

  Param param(const Role& role, int64_t layer) const override {
    const bool is_expert = role.is_of_routed_expert();
    const bool is_numbered = is_expert && gate_place == GatePlace::kApart;
    const Tensor& tensor = require_tensor(tree_, name_of(role, layer, 0));
    const LayerSpec& spec = architecture_.layer(layer);
    const RoleAxes axes = axes_of(role, spec, shards_norms);
    const bool is_convolution =
        role.kind == Role::kLinearConvolution || role == Role::kNgramConvolution;
    const size_t first = is_expert && !is_numbered ? 1 : 0;
    const size_t rank = first + (axes.inputs.empty() ? 1 : is_convolution ? 3 : 2);
    if (tensor.shape.size() != rank) fail_rank(tensor, rank);
    Param param{&tensor, Box::whole(tensor.shape)};
    param.layer = layer;
    param.outputs_first = !(is_expert && experts_inputs_first_);
    param.output_axis = param.outputs_first ? first : rank - 1;
    param.outputs = unflatten(tensor, param.output_axis, axes.outputs, head_size_of(role, spec));
    if (is_convolution) {
      param.inputs = {tensor.shape[2], tensor.shape[1]};
    } else if (!axes.inputs.empty()) {
      param.inputs = unflatten(tensor, param.outputs_first ? rank - 1 : first, axes.inputs,
                               head_size_of(role, spec));
    }
    if (is_expert) {
      if (is_numbered) param.expert_tensors = numbered_experts(role, layer);
      param.experts = is_numbered ? std::ssize(param.expert_tensors) : tensor.shape[0];
      param.sharded_shape = {param.experts};
      param.logical = {kExpertAxis};
    }
    for (const Shape* part : {&param.inputs, &param.outputs})
      param.sharded_shape.insert(param.sharded_shape.end(), part->begin(), part->end());
    for (const Strings* part : {&axes.inputs, &axes.outputs})
      param.logical.insert(param.logical.end(), part->begin(), part->end());
    // Kimi-K3 pads it.
    if (role == Role::kLinearDecay && spec.linear()->decays_by_channel)
      return param.output_range(0, std::min(param.outputs[0], spec.linear()->value_heads));
    if (!role.is_of_hyper_connection() || layer < 0 ||
        architecture_.hyper_connections->low_rank > 0)
      return param;
    return part_of_mixes(param, role, *architecture_.hyper_connections);
  }

  std::vector<Param> ngram_table(int64_t layer) const override {
    const auto shard = [](size_t number) {
      return Role(Role::kNgramEmbedding, fmt::format("shard_{}", number));
    };
    std::vector<Param> parts = {param(shard(0), layer)};
    while (tree_.find(name_of(shard(parts.size()), layer, 0)) != nullptr)
      parts.push_back(param(shard(parts.size()), layer));
    return parts;
  }

 private:
  std::vector<const Tensor*> numbered_experts(const Role& role, int64_t layer) const {
    std::vector<const Tensor*> all;
    while (const Tensor* next = tree_.find(name_of(role, layer, std::ssize(all)))) {
      if (!all.empty() && next->shape != all[0]->shape) {
        throw ShapeError("shape-mismatch",
                         fmt::format("{} is {}, but the first expert's is {}", next->name,
                                     format_shape(next->shape), format_shape(all[0]->shape)),
                         "Download or convert the model again.", next->name);
      }
      all.push_back(next);
    }
    return all;
  }

  // Heads are flat here, so only config.json says how large one is.
  static int64_t head_size_of(const Role& role, const LayerSpec& layer) {
    if (role == Role::kIndexerQuery) return layer.indexer->head_dim;
    if (const LatentAttention* latent = layer.latent()) {
      if (role.kind == Role::kKvUp) return latent->qk_nope_head_dim + latent->v_head_dim;
      if (role == Role::kOut || role == Role::kAttentionGate) return latent->v_head_dim;
    }
    const bool has_gate =
        role.kind == Role::kQuery && layer.grouped() != nullptr && layer.grouped()->gated;
    return layer.heads().head_dim * (has_gate ? 2 : 1);
  }

  std::string name_of(const Role& role, int64_t layer, int64_t expert) const {
    if (role == Role::kHead) return "lm_head.weight";
    std::string name = module_named_alike(role, architecture_, layer);
    if (role.kind == Role::kNgramEmbedding) name += "." + role.module;
    if (!name.empty() && role != Role::kLinearDecay && role != Role::kLinearStepBias)
      name += ".weight";
    if (name.empty()) name = hf_sparse_tensor(role, architecture_.layer(layer));
    if (name.empty())
      name = role.is_of_routed_expert() ? expert_name(role, expert) : tensor_name(role);
    return layer < 0 ? "model." + name : fmt::format("model.layers.{}.{}", layer, name);
  }

  std::string expert_name(const Role& role, int64_t expert) const {
    const bool is_down = role.kind == Role::kExpertDown;
    if (gate_place != GatePlace::kApart) {
      return fmt::format("{}experts.{}{}", moe_, is_down ? "down_proj" : "gate_up_proj",
                         role.is_bias ? "_bias" : "");
    }
    const char* input = role.kind == Role::kExpertGate ? block_.expert_gate : block_.expert_up;
    return fmt::format("{}experts.{}.{}.weight", moe_, expert,
                       is_down ? block_.expert_down : input);
  }

  // Some parameters are no module's weight.
  std::string tensor_name(const Role& role) const {
    switch (role.kind) {
      case Role::kSinks:
        return "self_attn.sinks";
      case Role::kLinearDecay:
        return "linear_attn.A_log";
      case Role::kLinearStepBias:
        return "linear_attn.dt_bias";
      case Role::kRouterScale:
        return "router.scale";
      case Role::kPerExpertScale:
        return "router.per_expert_scale";
      case Role::kLayerScalar:
        return "layer_scalar";
      case Role::kHashTable:
        return fmt::format("{}{}.tid2eid", moe_, block_.router);
      case Role::kRouter:
        return fmt::format("{}{}.{}", moe_, block_.router,
                           role.is_bias ? block_.router_bias : "weight");
      default:
        return module_name(role.kind) + (role.is_bias ? ".bias" : ".weight");
    }
  }

  std::string module_name(Role::Kind kind) const {
    switch (kind) {
      case Role::kEmbedding:
        return "embed_tokens";
      case Role::kFinalNorm:
        return "norm";
      case Role::kAttentionNorm:
        return "input_layernorm";
      case Role::kPostAttentionNorm:
        return "post_attention_layernorm";
      case Role::kMlpNorm:
        return block_.mlp_norm;
      case Role::kPostMlpNorm:
        return "post_feedforward_layernorm";
      case Role::kQuery:
        return "self_attn.q_proj";
      case Role::kKey:
        return "self_attn.k_proj";
      case Role::kValue:
        return "self_attn.v_proj";
      case Role::kOut:
        return "self_attn.o_proj";
      case Role::kAttentionGate:
        return block_.attention_gate;
      case Role::kQueryNorm:
        return "self_attn.q_norm";
      case Role::kKeyNorm:
        return "self_attn.k_norm";
      case Role::kQueryDown:
        return "self_attn.q_a_proj";
      case Role::kQueryDownNorm:
        return "self_attn.q_a_layernorm";
      case Role::kQueryUp:
        return "self_attn.q_b_proj";
      case Role::kKvDown:
        return "self_attn.kv_a_proj_with_mqa";
      case Role::kKvDownNorm:
        return "self_attn.kv_a_layernorm";
      case Role::kKvUp:
        return "self_attn.kv_b_proj";
      case Role::kLinearQkvz:
        return "linear_attn.in_proj_qkvz";
      case Role::kLinearBa:
        return "linear_attn.in_proj_ba";
      case Role::kLinearQkv:
        return "linear_attn.in_proj_qkv";
      case Role::kLinearZ:
        return "linear_attn.in_proj_z";
      case Role::kLinearB:
        return "linear_attn.in_proj_b";
      case Role::kLinearA:
        return "linear_attn.in_proj_a";
      case Role::kLinearConvolution:
        return "linear_attn.conv1d";
      case Role::kLinearNorm:
        return "linear_attn.norm";
      case Role::kLinearOut:
        return "linear_attn.out_proj";
      case Role::kGate:
        return block_.mlp + std::string("gate_proj");
      case Role::kUp:
        return block_.mlp + std::string("up_proj");
      case Role::kDown:
        return block_.mlp + std::string("down_proj");
      case Role::kSharedGate:
        return moe_ + block_.shared_experts + ".gate_proj";
      case Role::kSharedUp:
        return moe_ + block_.shared_experts + ".up_proj";
      case Role::kSharedDown:
        return moe_ + block_.shared_experts + ".down_proj";
      case Role::kSharedExpertGate:
        return moe_ + "shared_expert_gate";
      case Role::kLatentDown:
        return moe_ + "routed_expert_down_proj";
      case Role::kLatentNorm:
        return moe_ + "routed_expert_norm";
      case Role::kLatentUp:
        return moe_ + "routed_expert_up_proj";
      case Role::kPostDenseNorm:
        return "post_feedforward_layernorm_1";
      case Role::kExpertsNorm:
        return "pre_feedforward_layernorm_2";
      case Role::kPostExpertsNorm:
        return "post_feedforward_layernorm_2";
      case Role::kPerLayerEmbedding:
        return "embed_tokens_per_layer";
      case Role::kPerLayerModelProjection:
        return "per_layer_model_projection";
      case Role::kPerLayerProjectionNorm:
        return "per_layer_projection_norm";
      case Role::kPerLayerInputGate:
        return "per_layer_input_gate";
      case Role::kPerLayerProjection:
        return "per_layer_projection";
      case Role::kPostPerLayerInputNorm:
        return "post_per_layer_input_norm";
      default:
        throw std::logic_error("transformers has no module for " + Role(kind).name());
    }
  }

  const WeightTree& tree_;
  const Architecture& architecture_;
  const HfBlock& block_;
  std::string moe_;
  bool experts_inputs_first_ = false;
};

}  // namespace

std::unique_ptr<Conventions> hf_conventions(const WeightTree& tree, const Model& model) {
  return std::make_unique<HfConventions>(tree, model);
}

}  // namespace tensorferry
