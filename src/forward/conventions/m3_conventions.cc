// MaxText's m3 back end has Hugging Face's modules and flat heads, with the inputs of a matrix
// first and its layers on axis 0.

#include "forward/conventions/alike_names.h"
#include "forward/conventions/conventions.h"
#include "model/family.h"

namespace tensorferry {
namespace {

class M3Conventions : public Conventions {
 public:
  M3Conventions(const WeightTree& tree, const Model& model)
      : tree_(tree),
        model_(model),
        has_decoder_(model.architecture.family->maxtext.decoder_block == "qwen3_next") {
    norm_offset = has_decoder_ ? 1 : 0;
    shards_norms = false;
    splits_linear_inputs = true;
  }

  Param param(const Role& role, int64_t layer) const override {
    const Place place = place_of(role, layer);
    const Tensor& tensor = require_tensor(tree_, place.prefix + tensor_name(role, layer));
    const LayerSpec& spec = model_.architecture.layer(layer);
    const RoleAxes axes = axes_of(role, spec, shards_norms);
    Param param{&tensor, Box::whole(tensor.shape)};
    param.layer = layer;
    param.sharded_shape = tensor.shape;
    param.stacked = place.index >= 0;
    param.outputs_first = is_table(role);
    const auto next_axis = [&](const Strings& logical) {
      if (param.logical.size() == tensor.shape.size()) fail_rank(tensor, tensor.shape.size() + 1);
      param.logical.push_back(logical[0]);
      return param.logical.size() - 1;
    };
    const bool has_gate = role.kind == Role::kQuery && spec.grouped()->gated;
    const int64_t head = spec.heads().head_dim * (has_gate ? 2 : 1);
    const auto read_inputs = [&] {
      if (role.kind == Role::kLinearConvolution || role == Role::kNgramConvolution) {
        for (int axis = 0; axis < 2; ++axis) param.inputs.push_back(tensor.shape[next_axis({""})]);
      } else if (!axes.inputs.empty()) {
        param.inputs = unflatten(tensor, next_axis(axes.inputs), axes.inputs, head);
      }
    };
    if (param.stacked) take_index(param, next_axis({"layers"}), place.index);
    if (role.is_of_routed_expert())
      param.experts = tensor.shape[param.expert_axis = next_axis({kExpertAxis})];
    if (!param.outputs_first) read_inputs();
    if (role.as_gate() == Role::kExpertGate)
      take_index(param, next_axis({kActivationsAxis}), role == Role::kExpertGate ? 0 : 1);
    param.output_axis = next_axis(axes.outputs);
    param.outputs = unflatten(tensor, param.output_axis, axes.outputs, head);
    if (param.outputs_first) read_inputs();
    if (param.logical.size() != tensor.shape.size()) fail_rank(tensor, param.logical.size());
    return param;
  }

 private:
  struct Place {
    std::string prefix;
    int64_t index = -1;  // On axis 0, if it is stacked.
  };

  Place place_of(const Role& role, int64_t layer) const {
    if (!has_decoder_) return layer < 0 ? Place{} : Place{"layers.", layer};
    if (role == Role::kHead) return {};
    const bool is_of_ngrams =
        role.kind >= Role::kNgramEmbedding && role.kind <= Role::kNgramConvolution;
    if (layer < 0 || (is_of_ngrams && model_.form.scanned)) return {"decoder."};
    if (!model_.form.scanned) return {fmt::format("decoder.layers_{}.", layer)};
    const Architecture& a = model_.architecture;
    return {fmt::format("decoder.cycles.{}_{}.",
                        a.layers[layer].linear() != nullptr ? "gdn" : "qsa", layer % a.cycle),
            layer / a.cycle};
  }

  std::string tensor_name(const Role& role, int64_t layer) const {
    const std::string moe = has_decoder_ ? "mlp." : "block_sparse_moe.";
    switch (role.kind) {
      case Role::kEmbedding:
        return has_decoder_ ? "token_embedder.embedding" : "embed_tokens.embedding";
      case Role::kRouter:
        return moe + (has_decoder_ ? "gate.linear.kernel" : "router.weight");
      case Role::kExpertGate:
      case Role::kExpertUp:
        return moe + "experts.gate_up_proj";
      case Role::kExpertDown:
        return moe + "experts.down_proj";
      case Role::kLinearDecay:
        return "linear_attn.A_log";
      case Role::kLinearStepBias:
        return "linear_attn.dt_bias";
      default:
        break;
    }
    const char* of_norm = has_decoder_ ? ".scale" : ".weight";
    return module_name(role, layer) + (role.is_bias     ? ".bias"
                                       : role.is_norm() ? of_norm
                                       : is_table(role) ? ".embedding"
                                                        : ".kernel");
  }

  std::string module_name(const Role& role, int64_t layer) const {
    static const std::map<Role::Kind, std::string> names = {
        {Role::kHead, "lm_head"},
        {Role::kFinalNorm, "norm"},
        {Role::kAttentionNorm, "input_layernorm"},
        {Role::kMlpNorm, "post_attention_layernorm"},
        {Role::kQuery, "self_attn.q_proj"},
        {Role::kKey, "self_attn.k_proj"},
        {Role::kValue, "self_attn.v_proj"},
        {Role::kOut, "self_attn.o_proj"},
        {Role::kQueryNorm, "self_attn.q_norm"},
        {Role::kKeyNorm, "self_attn.k_norm"},
        {Role::kLinearQkv, "linear_attn.in_proj_qkv"},
        {Role::kLinearZ, "linear_attn.in_proj_z"},
        {Role::kLinearB, "linear_attn.in_proj_b"},
        {Role::kLinearA, "linear_attn.in_proj_a"},
        {Role::kLinearConvolution, "linear_attn.conv1d"},
        {Role::kLinearNorm, "linear_attn.norm"},
        {Role::kLinearOut, "linear_attn.out_proj"},
        {Role::kSharedGate, "mlp.shared_expert.gate_proj"},
        {Role::kSharedUp, "mlp.shared_expert.up_proj"},
        {Role::kSharedDown, "mlp.shared_expert.down_proj"},
        {Role::kSharedExpertGate, "mlp.shared_expert_gate"}};
    return names.contains(role.kind) ? names.at(role.kind)
                                     : module_named_alike(role, model_.architecture, layer);
  }

  const WeightTree& tree_;
  const Model& model_;
  bool has_decoder_;  // Qwen3.8-Flash-Next has, and Granite has not.
};

}  // namespace

std::unique_ptr<Conventions> m3_conventions(const WeightTree& tree, const Model& model) {
  return std::make_unique<M3Conventions>(tree, model);
}

}  // namespace tensorferry
