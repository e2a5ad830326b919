// Written from tunix/models/*/model.py. Tensors are read as they are stored, so this shares nothing
// with the spelling that conversions use.

#include <cmath>

#include "base/error.h"
#include "forward/conventions/conventions.h"
#include "model/family.h"

namespace tensorferry {
namespace {

// How a module uses its parameter.
enum class TunixUse : uint8_t {
  kVector,
  kLookup,        // [rows, features]
  kLinear,        // [inputs, outputs]
  kToHeads,       // BTD,DNH->BTNH
  kHeadByHead,    // BTD,NDH->BTNH
  kFromHeads,     // BTNH,NHD->BTD
  kOutputsFirst,  // [outputs, inputs]
  kConvolution,   // [taps, 1, channels]
};

struct TunixParam {
  std::string path;
  TunixUse use = TunixUse::kVector;
  int64_t part = -1;  // Of a tensor that has several matrices, after any axis of experts.
};

class TunixConventions : public Conventions {
 public:
  TunixConventions(const WeightTree& tree, const Model& model)
      : tree_(tree),
        architecture_(model.architecture),
        type_(architecture_.family->hf.model_type),
        is_gemma_(is_one_of(type_, {"gemma2", "gemma3_text", "gemma4_text"})) {
    if (is_gemma_) embedding_scale = std::sqrt(architecture_.embed);
    if (is_one_of(type_, {"gemma2", "gemma3_text", "qwen3_5_text"})) norm_offset = 1;
    splits_linear_inputs = true;
    shards_norms = type_ != "qwen3_5_text";
  }

  Param param(const Role& role, int64_t layer) const override {
    const LayerSpec& spec = architecture_.layer(layer);
    const TunixParam own = is_gemma_ ? in_gemma(role, spec) : in_llama_or_qwen(role);
    const Tensor& tensor =
        require_tensor(tree_, layer < 0 ? own.path : fmt::format("layers.{}.{}", layer, own.path));
    const bool is_expert = role.is_of_routed_expert();
    const size_t first = (is_expert ? 1 : 0) + (own.part >= 0 ? 1 : 0);
    if (const size_t rank = first + rank_of(own.use); tensor.shape.size() != rank)
      fail_rank(tensor, rank);
    Param param{&tensor, Box::whole(tensor.shape)};
    param.layer = layer;
    if (own.part >= 0) take_index(param, first - 1, own.part);
    read_axes(own.use, first, param);
    const RoleAxes axes = axes_of(role, spec, shards_norms);
    if (role.is_bias) param.outputs = unflatten(tensor, 0, axes.outputs, spec.heads().head_dim);
    // A gate multiplies the heads' outputs as one flat axis.
    if (own.use == TunixUse::kFromHeads && axes.inputs.size() == 1)
      param.inputs = {element_count(param.inputs)};
    if (is_expert) {
      param.experts = tensor.shape[0];
      param.sharded_shape = {param.experts};
      param.logical = {kExpertAxis};
    }
    for (const Shape* part : {&param.inputs, &param.outputs})
      param.sharded_shape.insert(param.sharded_shape.end(), part->begin(), part->end());
    for (const Strings* part : {&axes.inputs, &axes.outputs})
      param.logical.insert(param.logical.end(), part->begin(), part->end());
    return param;
  }

 private:
  using enum TunixUse;

  static size_t rank_of(TunixUse use) {
    if (use == kVector) return 1;
    return use == kLookup || use == kLinear || use == kOutputsFirst ? 2 : 3;
  }

  static void read_axes(TunixUse use, size_t first, Param& param) {
    const Shape shape(param.tensor->shape.begin() + static_cast<std::ptrdiff_t>(first),
                      param.tensor->shape.end());
    const auto set = [&](Shape inputs, Shape outputs, size_t output_axis) {
      param.inputs = std::move(inputs);
      param.outputs = std::move(outputs);
      param.output_axis = first + output_axis;
    };
    param.outputs_first = use == kLookup || use == kOutputsFirst;
    param.has_matrix_per_head = use == kHeadByHead;
    switch (use) {
      case kVector:
        return set({}, shape, 0);
      case kLookup:
      case kOutputsFirst:
        return set({shape[1]}, {shape[0]}, 0);
      case kLinear:
        return set({shape[0]}, {shape[1]}, 1);
      case kToHeads:
        return set({shape[0]}, {shape[1], shape[2]}, 1);
      case kHeadByHead:
        return set({shape[1]}, {shape[0], shape[2]}, 0);
      case kFromHeads:
      case kConvolution:
        return set({shape[0], shape[1]}, {shape[2]}, 2);
    }
  }

  static TunixParam in_any_model(const Role& role) {
    switch (role.kind) {
      case Role::kEmbedding:
        return {"embedder.input_embedding", kLookup};
      case Role::kHead:
        return {"lm_head.w", kLinear};
      case Role::kGate:
        return {"mlp.gate_proj.kernel", kLinear};
      case Role::kUp:
        return {"mlp.up_proj.kernel", kLinear};
      case Role::kDown:
        return {"mlp.down_proj.kernel", kLinear};
      default:
        fail("tunix.models has no module for the {}. Check --base.", role.label());
    }
  }

  static TunixParam in_llama_or_qwen(const Role& role) {
    switch (role.kind) {
      case Role::kFinalNorm:
        return {"final_norm.w"};
      case Role::kAttentionNorm:
        return {"input_layernorm.w"};
      case Role::kMlpNorm:
        return {"post_attention_layernorm.w"};
      case Role::kQuery:
        return role.is_bias ? TunixParam{"attn.q_bias"} : TunixParam{"attn.q_proj.w", kToHeads};
      case Role::kKey:
        return role.is_bias ? TunixParam{"attn.k_bias"} : TunixParam{"attn.k_proj.w", kToHeads};
      case Role::kValue:
        return role.is_bias ? TunixParam{"attn.v_bias"} : TunixParam{"attn.v_proj.w", kToHeads};
      case Role::kOut:
        return {"attn.o_proj.w", kFromHeads};
      case Role::kQueryNorm:
        return {"attn.q_norm.w"};
      case Role::kKeyNorm:
        return {"attn.k_norm.w"};
      case Role::kLinearQkv:
        return {"linear_attn.in_proj_qkv.kernel", kLinear};
      case Role::kLinearZ:
        return {"linear_attn.in_proj_z.kernel", kLinear};
      case Role::kLinearB:
        return {"linear_attn.in_proj_b.kernel", kLinear};
      case Role::kLinearA:
        return {"linear_attn.in_proj_a.kernel", kLinear};
      case Role::kLinearConvolution:
        return {"linear_attn.conv1d.kernel", kConvolution};
      case Role::kLinearDecay:
        return {"linear_attn.A_log"};
      case Role::kLinearStepBias:
        return {"linear_attn.dt_bias"};
      case Role::kLinearNorm:
        return {"linear_attn.norm.w"};
      case Role::kLinearOut:
        return {"linear_attn.out_proj.kernel", kLinear};
      case Role::kRouter:
        return {"mlp.router.kernel", kLinear};
      case Role::kExpertGate:
        return {"mlp.gate_proj", kLinear};
      case Role::kExpertUp:
        return {"mlp.up_proj", kLinear};
      case Role::kExpertDown:
        return {"mlp.down_proj", kLinear};
      default:
        return in_any_model(role);
    }
  }

  // One einsum gives queries, keys and values, or keys and values, in that order.
  TunixParam gemma_projection(Role::Kind kind, const GroupedAttention& attention) const {
    const int64_t place = kind == Role::kQuery ? 0 : kind == Role::kKey ? 1 : 2;
    if (attention.query_heads == attention.kv_heads && type_ != "gemma4_text")
      return {"attn.qkv_einsum.w", kHeadByHead, place};
    if (kind == Role::kQuery) return {"attn.q_einsum.w", kHeadByHead};
    if (attention.k_eq_v) return {"attn.k_einsum.w", kHeadByHead};
    return {"attn.kv_einsum.w", kHeadByHead, place - 1};
  }

  TunixParam in_gemma(const Role& role, const LayerSpec& spec) const {
    switch (role.kind) {
      case Role::kFinalNorm:
        return {"final_norm.scale"};
      case Role::kAttentionNorm:
        return {"pre_attention_norm.scale"};
      case Role::kPostAttentionNorm:
        return {type_ == "gemma2" ? "post_attn_norm.scale" : "post_attention_norm.scale"};
      case Role::kMlpNorm:
        return {"pre_ffw_norm.scale"};
      case Role::kPostMlpNorm:
        return {"post_ffw_norm.scale"};
      case Role::kQuery:
      case Role::kKey:
      case Role::kValue:
        return gemma_projection(role.kind, *spec.grouped());
      case Role::kOut:
        return {"attn.attn_vec_einsum.w", kFromHeads};
      case Role::kQueryNorm:
        return {"attn._query_norm.scale"};
      case Role::kKeyNorm:
        return {"attn._key_norm.scale"};
      case Role::kLayerScalar:
        return {"skip_scale"};
      case Role::kPostDenseNorm:
        return {"dense_post_ffw_norm.scale"};
      case Role::kExpertsNorm:
        return {"moe_pre_ffw_norm.scale"};
      case Role::kPostExpertsNorm:
        return {"moe_post_ffw_norm.scale"};
      case Role::kRouter:
        return {"moe.router_logits", kLinear};
      case Role::kRouterScale:
        return {"moe.router_scale"};
      case Role::kPerExpertScale:
        return {"moe.per_expert_scale"};
      case Role::kExpertGate:
        return {"moe.gating_einsum", kOutputsFirst, 0};
      case Role::kExpertUp:
        return {"moe.gating_einsum", kOutputsFirst, 1};
      case Role::kExpertDown:
        return {"moe.linear", kLinear};
      case Role::kPerLayerEmbedding:
        return {"embedder.per_layer_input_embedding", kLookup};
      case Role::kPerLayerModelProjection:
        return {"embedder.per_layer_model_projection.w", kLinear};
      case Role::kPerLayerProjectionNorm:
        return {"embedder.per_layer_projection_norm.scale"};
      case Role::kPerLayerInputGate:
        return {"per_layer_input_gate.w", kLinear};
      case Role::kPerLayerProjection:
        return {"per_layer_projection.w", kLinear};
      case Role::kPostPerLayerInputNorm:
        return {"post_per_layer_input_norm.scale"};
      default:
        return in_any_model(role);
    }
  }

  const WeightTree& tree_;
  const Architecture& architecture_;
  std::string type_;
  bool is_gemma_;
};

}  // namespace

std::unique_ptr<Conventions> tunix_conventions(const WeightTree& tree, const Model& model) {
  return std::make_unique<TunixConventions>(tree, model);
}

}  // namespace tensorferry
