#include <cmath>

#include "base/error.h"
#include "forward/conventions.h"
#include "models/family.h"

namespace tensorferry {
namespace {

const std::map<std::string, std::string>& modules() {
  static const std::map<std::string, std::string> names = {
      {"query", "self_attn.q_proj.weight"},
      {"key", "self_attn.k_proj.weight"},
      {"value", "self_attn.v_proj.weight"},
      {"query_bias", "self_attn.q_proj.bias"},
      {"key_bias", "self_attn.k_proj.bias"},
      {"value_bias", "self_attn.v_proj.bias"},
      {"query_norm", "self_attn.q_norm.weight"},
      {"key_norm", "self_attn.k_norm.weight"},
      {"out", "self_attn.o_proj.weight"},
      {"gate", "mlp.gate_proj.weight"},
      {"up", "mlp.up_proj.weight"},
      {"down", "mlp.down_proj.weight"},
      {"attention_norm", "input_layernorm.weight"},
      {"mlp_norm", "post_attention_layernorm.weight"},
      {"gemma post_attention_norm", "post_attention_layernorm.weight"},
      {"gemma mlp_norm", "pre_feedforward_layernorm.weight"},
      {"gemma post_mlp_norm", "post_feedforward_layernorm.weight"},
      {"query_down", "self_attn.q_a_proj.weight"},
      {"query_down_norm", "self_attn.q_a_layernorm.weight"},
      {"query_up", "self_attn.q_b_proj.weight"},
      {"kv_down", "self_attn.kv_a_proj_with_mqa.weight"},
      {"kv_down_norm", "self_attn.kv_a_layernorm.weight"},
      {"kv_up", "self_attn.kv_b_proj.weight"},
      {"router", "mlp.gate.weight"},
      {"expert_gate", "mlp.experts.0.gate_proj.weight"},
      {"expert_up", "mlp.experts.0.up_proj.weight"},
      {"expert_down", "mlp.experts.0.down_proj.weight"},
      {"shared_gate", "mlp.shared_experts.gate_proj.weight"},
      {"shared_up", "mlp.shared_experts.up_proj.weight"},
      {"shared_down", "mlp.shared_experts.down_proj.weight"}};
  return names;
}

class HfConventions : public Conventions {
 public:
  HfConventions(const WeightTree& tree, const Architecture& architecture)
      : tree_(tree),
        architecture_(architecture),
        is_gemma_(architecture.family->names().model_type.starts_with("gemma")) {
    score_scale = 1 / std::sqrt(architecture.query_scalar);
    if (!is_gemma_) return;
    embedding_scale = std::sqrt(architecture.embed);
    norm_offset = 1;
  }

  Param param(const std::string& role, int64_t layer) const override {
    const std::string name = name_of(role, layer);
    const Tensor& tensor = require_tensor(tree_, name);
    const RoleAxes& axes = axes_of(role);
    const size_t rank = axes.inputs.empty() ? 1 : 2;
    if (tensor.shape.size() != rank) fail_rank(tensor, rank);
    Param param{&tensor, Box::whole(tensor.shape)};
    param.layer = layer;
    param.outputs_first = true;
    param.outputs = unflatten(tensor, 0, axes.outputs, role);
    if (rank == 2) param.inputs = unflatten(tensor, 1, axes.inputs, role);
    if (role.starts_with("expert_")) {
      const auto name_in = [&](int64_t expert) {
        return replace_all(name, "experts.0.", fmt::format("experts.{}.", expert));
      };
      while (tree_.find(name_in(param.experts)) != nullptr) ++param.experts;
      param.sharded_shape = {param.experts};
      param.logical = {"exp"};
    }
    for (const Shape* part : {&param.inputs, &param.outputs}) {
      param.sharded_shape.insert(param.sharded_shape.end(), part->begin(), part->end());
    }
    for (const Strings* part : {&axes.inputs, &axes.outputs}) {
      param.logical.insert(param.logical.end(), part->begin(), part->end());
    }
    return param;
  }

 private:
  // Heads are flat here, so only config.json says how large one is.
  Shape unflatten(const Tensor& tensor, size_t axis, const Strings& names,
                  const std::string& role) const {
    const int64_t extent = tensor.shape[axis];
    if (names.size() == 1) return {extent};
    const std::optional<LatentAttention>& latent = architecture_.latent;
    int64_t head = architecture_.head_dim;
    if (latent && role == "kv_up") head = latent->plain_dim + latent->value_dim;
    if (latent && role == "out") head = latent->value_dim;
    if (extent % head != 0) {
      throw Misfit("shape-mismatch",
                   fmt::format("{} is {}, and {} is not a number of heads of {}", tensor.name,
                               format_shape(tensor.shape), extent, head),
                   "Correct head_dim in config.json.", tensor.name);
    }
    return {extent / head, head};
  }

  std::string name_of(const std::string& role, int64_t layer) const {
    if (role == "embedding") return "model.embed_tokens.weight";
    if (role == "final_norm") return "model.norm.weight";
    if (role == "head") return "lm_head.weight";
    const bool has_gemma_name = is_gemma_ && modules().contains("gemma " + role);
    return fmt::format("model.layers.{}.{}", layer,
                       modules().at(has_gemma_name ? "gemma " + role : role));
  }

  const WeightTree& tree_;
  const Architecture& architecture_;
  bool is_gemma_;
};

}  // namespace

std::unique_ptr<Conventions> hf_conventions(const WeightTree& tree,
                                            const Architecture& architecture) {
  return std::make_unique<HfConventions>(tree, architecture);
}

}  // namespace tensorferry
