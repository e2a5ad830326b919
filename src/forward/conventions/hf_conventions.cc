#include <cmath>

#include "base/error.h"
#include "forward/conventions/conventions.h"
#include "model/family.h"

namespace tensorferry {
namespace {

// A role after a word is for the models whose type starts with it. "#" is an expert's number.
const std::map<std::string, std::string>& hf_modules() {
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
      {"out_bias", "self_attn.o_proj.bias"},
      {"sinks", "self_attn.sinks"},
      {"post_attention_norm", "post_attention_layernorm.weight"},
      {"post_mlp_norm", "post_feedforward_layernorm.weight"},
      {"gemma mlp_norm", "pre_feedforward_layernorm.weight"},
      {"query_down", "self_attn.q_a_proj.weight"},
      {"query_down_norm", "self_attn.q_a_layernorm.weight"},
      {"query_up", "self_attn.q_b_proj.weight"},
      {"kv_down", "self_attn.kv_a_proj_with_mqa.weight"},
      {"kv_down_norm", "self_attn.kv_a_layernorm.weight"},
      {"kv_up", "self_attn.kv_b_proj.weight"},
      {"linear_qkvz", "linear_attn.in_proj_qkvz.weight"},
      {"linear_ba", "linear_attn.in_proj_ba.weight"},
      {"linear_qkv", "linear_attn.in_proj_qkv.weight"},
      {"linear_z", "linear_attn.in_proj_z.weight"},
      {"linear_b", "linear_attn.in_proj_b.weight"},
      {"linear_a", "linear_attn.in_proj_a.weight"},
      {"linear_convolution", "linear_attn.conv1d.weight"},
      {"linear_decay", "linear_attn.A_log"},
      {"linear_step_bias", "linear_attn.dt_bias"},
      {"linear_norm", "linear_attn.norm.weight"},
      {"linear_out", "linear_attn.out_proj.weight"},
      {"router", "mlp.gate.weight"},
      {"router_bias", "mlp.gate.e_score_correction_bias"},
      {"expert_gate", "mlp.experts.#.gate_proj.weight"},
      {"expert_up", "mlp.experts.#.up_proj.weight"},
      {"expert_down", "mlp.experts.#.down_proj.weight"},
      {"mixtral expert_gate", "mlp.experts.#.w1.weight"},
      {"mixtral expert_up", "mlp.experts.#.w3.weight"},
      {"mixtral expert_down", "mlp.experts.#.w2.weight"},
      {"fused expert_gate", "mlp.experts.gate_up_proj"},
      {"fused expert_up", "mlp.experts.gate_up_proj"},
      {"fused expert_down", "mlp.experts.down_proj"},
      {"expert_gate_bias", "mlp.experts.gate_up_proj_bias"},
      {"expert_up_bias", "mlp.experts.gate_up_proj_bias"},
      {"expert_down_bias", "mlp.experts.down_proj_bias"},
      {"gpt_oss router", "mlp.router.weight"},
      {"gpt_oss router_bias", "mlp.router.bias"},
      {"shared_gate", "mlp.shared_expert.gate_proj.weight"},
      {"shared_up", "mlp.shared_expert.up_proj.weight"},
      {"shared_down", "mlp.shared_expert.down_proj.weight"},
      {"shared_damper", "mlp.shared_expert_gate.weight"},
      {"deepseek shared_gate", "mlp.shared_experts.gate_proj.weight"},
      {"deepseek shared_up", "mlp.shared_experts.up_proj.weight"},
      {"deepseek shared_down", "mlp.shared_experts.down_proj.weight"}};
  return names;
}

class HfConventions : public Conventions {
 public:
  HfConventions(const WeightTree& tree, const Model& model)
      : tree_(tree),
        architecture_(model.architecture),
        variant_(model.variant),
        type_(architecture_.family->names().model_type) {
    score_scale = 1 / std::sqrt(architecture_.query_scalar);
    if (type_.starts_with("gemma")) embedding_scale = std::sqrt(architecture_.embed);
    if (type_.starts_with("gemma") || architecture_.linear) norm_offset = 1;
    rope_pairs = architecture_.latent && architecture_.latent->rope_pairs;
    splits_linear_inputs = type_.starts_with("qwen3_5");
    if (variant_.fused_hf_experts) gate_place = GatePlace::kFirstHalf;
    if (type_ == "gpt_oss") gate_place = GatePlace::kEvenColumns;
  }

  Param param(const std::string& role, int64_t layer) const override {
    const std::string name = name_of(role, layer);
    const Tensor& tensor = require_tensor(tree_, replace_all(name, "#", "0"));
    const RoleAxes axes = axes_of(role, architecture_);
    const bool is_expert = role.starts_with("expert_");
    const size_t first = is_expert && !contains(name, "#") ? 1 : 0;
    const size_t rank = first + (axes.inputs.empty() ? 1 : role == "linear_convolution" ? 3 : 2);
    if (tensor.shape.size() != rank) fail_rank(tensor, rank);
    Param param{&tensor, Box::whole(tensor.shape)};
    param.layer = layer;
    // GPT-OSS's experts alone are stored as they are multiplied.
    param.outputs_first = !(is_expert && type_ == "gpt_oss");
    param.output_axis = param.outputs_first ? first : rank - 1;
    param.outputs = unflatten(tensor, param.output_axis, axes.outputs, role);
    if (role == "linear_convolution") {
      param.inputs = {tensor.shape[2], tensor.shape[1]};
    } else if (!axes.inputs.empty()) {
      param.inputs = unflatten(tensor, param.outputs_first ? rank - 1 : first, axes.inputs, role);
    }
    if (is_expert) {
      if (first == 0) param.expert_tensors = numbered(name);
      param.experts = first == 0 ? std::ssize(param.expert_tensors) : tensor.shape[0];
      param.sharded_shape = {param.experts};
      param.logical = {kExpertAxis};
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
  std::vector<const Tensor*> numbered(const std::string& pattern) const {
    std::vector<const Tensor*> all;
    while (const Tensor* next = tree_.find(replace_all(pattern, "#", std::to_string(all.size())))) {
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
  Shape unflatten(const Tensor& tensor, size_t axis, const Strings& names,
                  const std::string& role) const {
    const int64_t extent = tensor.shape[axis];
    if (names.size() == 1) return {extent};
    const std::optional<LatentAttention>& latent = architecture_.latent;
    int64_t head = architecture_.head_dim;
    if (latent && role == "kv_up") head = latent->plain_dim + latent->value_dim;
    if (latent && role == "out") head = latent->value_dim;
    if (architecture_.gated_queries && role == "query") head *= 2;
    if (extent % head != 0) {
      throw ShapeError("shape-mismatch",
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
    std::string name = hf_modules().at(role);
    for (const std::string word : {"gemma", "mixtral", "gpt_oss", "deepseek", "fused"}) {
      const bool applies =
          word == "fused" ? gate_place != GatePlace::kApart : type_.starts_with(word);
      if (const auto own = hf_modules().find(word + " " + role);
          applies && own != hf_modules().end())
        name = own->second;
    }
    if (type_ == "mixtral" && variant_.legacy_moe_module)
      name = replace_all(name, "mlp.", "block_sparse_moe.");
    return fmt::format("model.layers.{}.{}", layer, name);
  }

  const WeightTree& tree_;
  const Architecture& architecture_;
  Variant variant_;
  std::string type_;
};

}  // namespace

std::unique_ptr<Conventions> hf_conventions(const WeightTree& tree, const Model& model) {
  return std::make_unique<HfConventions>(tree, model);
}

}  // namespace tensorferry
