#include <cmath>

#include "base/error.h"
#include "forward/conventions.h"
#include "models/family.h"

namespace tensorferry {
namespace {

// "*" is where Gemma 2 says which half of its double layer a module is in.
const std::map<std::string, std::string>& modules() {
  static const std::map<std::string, std::string> names = {
      {"query", "self_attention*.query.kernel"},
      {"key", "self_attention*.key.kernel"},
      {"value", "self_attention*.value.kernel"},
      {"query_bias", "self_attention.query.bias"},
      {"key_bias", "self_attention.key.bias"},
      {"value_bias", "self_attention.value.bias"},
      {"query_norm", "self_attention.query_norm.scale"},
      {"key_norm", "self_attention.key_norm.scale"},
      {"out", "self_attention*.out.kernel"},
      {"gate", "mlp*.wi_0.kernel"},
      {"up", "mlp*.wi_1.kernel"},
      {"down", "mlp*.wo.kernel"},
      {"attention_norm", "pre_self_attention_layer_norm.scale"},
      {"mlp_norm", "post_self_attention_layer_norm.scale"},
      {"gemma attention_norm", "pre_self_attention_norm*.scale"},
      {"gemma post_attention_norm", "post_self_attention_norm*.scale"},
      {"gemma mlp_norm", "pre_ffw_norm*.scale"},
      {"gemma post_mlp_norm", "post_ffw_norm*.scale"},
      {"query_down", "self_attention.wq_a.kernel"},
      {"query_down_norm", "self_attention.q_norm.scale"},
      {"query_up", "self_attention.wq_b.kernel"},
      {"kv_down", "self_attention.wkv_a.kernel"},
      {"kv_down_norm", "self_attention.kv_norm.scale"},
      {"kv_up", "self_attention.wkv_b.kernel"},
      {"router", "DeepSeekMoeBlock_0.MoeBlock_0.gate.kernel"},
      {"expert_gate", "DeepSeekMoeBlock_0.MoeBlock_0.wi_0"},
      {"expert_up", "DeepSeekMoeBlock_0.MoeBlock_0.wi_1"},
      {"expert_down", "DeepSeekMoeBlock_0.MoeBlock_0.wo"},
      {"shared_gate", "DeepSeekMoeBlock_0.shared_experts.wi_0.kernel"},
      {"shared_up", "DeepSeekMoeBlock_0.shared_experts.wi_1.kernel"},
      {"shared_down", "DeepSeekMoeBlock_0.shared_experts.wo.kernel"}};
  return names;
}

struct Stack {
  std::string prefix;
  std::string logical;  // Empty where the layer is not stacked.
  int64_t index = 0;
};

class MaxTextConventions : public Conventions {
 public:
  MaxTextConventions(const WeightTree& tree, const Model& model)
      : tree_(tree), model_(model), block_(model.architecture.family->names().decoder_block) {
    const Architecture& a = model.architecture;
    // The other blocks leave the scale to the weights.
    if (is_one_of(block_, {"qwen2", "qwen3", "gemma3", "deepseek"}))
      score_scale = 1 / std::sqrt(a.query_scalar);
    if (model.form.scales_logits) logit_scale = 1 / std::sqrt(a.embed);
    rotary_pairs = model.form.rotary_pairs;
    gated_mlp = model.form.gated_mlp;
  }

  Param param(const std::string& role, int64_t layer) const override {
    const std::string name = name_of(role, layer);
    const Tensor& tensor = require_tensor(tree_, name);
    const RoleAxes& axes = axes_of(role);
    Param param{&tensor, Box::whole(tensor.shape)};
    param.layer = layer;
    param.sharded_shape = tensor.shape;
    param.outputs_first = role == "embedding";

    // What each axis of the tensor is: an input, an output, or one that a single index is taken of.
    Strings& logical = param.logical;
    std::string kinds;
    const auto append = [&](const Strings& names, char kind) {
      logical.insert(logical.end(), names.begin(), names.end());
      kinds.append(names.size(), kind);
    };
    if (role.starts_with("expert_")) append({"exp"}, 'e');
    if (!param.outputs_first) append(axes.inputs, 'i');
    if (name.ends_with(".wi.kernel") && model_.form.gated_mlp) append({"num_activations"}, 'f');
    append(axes.outputs, 'o');
    if (param.outputs_first) append(axes.inputs, 'i');
    const Stack stack = layer < 0 ? Stack{} : stack_of(layer);
    param.stacked = !stack.logical.empty();
    if (param.stacked) {
      logical.insert(logical.begin() + static_cast<std::ptrdiff_t>(model_.form.scan_axis),
                     stack.logical);
      kinds.insert(model_.form.scan_axis, "l");
    }
    if (kinds.size() != tensor.shape.size()) fail_rank(tensor, kinds.size());

    param.output_axis = kinds.find('o');
    if (contains(name, ".qkv_proj.")) take_fused_heads(role, layer, param);
    for (size_t axis = 0; axis < kinds.size(); ++axis) {
      const int64_t extent = param.box.size[axis];
      if (kinds[axis] == 'i') param.inputs.push_back(extent);
      if (kinds[axis] == 'o') param.outputs.push_back(extent);
      if (kinds[axis] == 'e') param.experts = extent;
      if (kinds[axis] == 'l') take_index(param, axis, stack.index);
      if (kinds[axis] == 'f') take_index(param, axis, role.ends_with("gate") ? 0 : 1);
    }
    return param;
  }

 private:
  static void take_index(Param& param, size_t axis, int64_t index) {
    const Tensor& tensor = *param.tensor;
    if (index >= tensor.shape[axis]) {
      throw Misfit("shape-mismatch",
                   fmt::format("{} is {}, so axis {} has no entry {}", tensor.name,
                               format_shape(tensor.shape), axis, index),
                   "Convert again.", tensor.name);
    }
    param.box.start[axis] = index;
    param.box.size[axis] = 1;
    param.stacking_axes.push_back(axis);
  }

  // Queries, keys and values lie along one axis. The output projection says how many are queries.
  void take_fused_heads(const std::string& role, int64_t layer, Param& fused) const {
    const size_t axis = fused.output_axis;
    const int64_t queries = param("out", layer).inputs[0];
    const int64_t rest = fused.box.size[axis] - queries;
    if (rest < 2 || rest % 2 != 0) {
      throw Misfit(
          "shape-mismatch",
          fmt::format(
              "the {} heads of {} are not {} query heads and equal numbers of key and value heads",
              fused.box.size[axis], fused.tensor->name, queries),
          "Convert again.", fused.tensor->name);
    }
    const bool is_query = role.starts_with("query");
    fused.box.start[axis] = is_query ? 0 : queries + (role.starts_with("value") ? rest / 2 : 0);
    fused.box.size[axis] = is_query ? queries : rest / 2;
  }

  Stack stack_of(int64_t layer) const {
    const Architecture& a = model_.architecture;
    std::string stack = "layers";
    int64_t index = block_ == "gemma2" ? layer / 2 : layer;
    if (a.experts) {
      stack = a.has_experts(layer) ? "moe_layers" : "dense_layers";
      if (a.has_experts(layer)) index -= a.experts->dense_layers;
    }
    if (!model_.form.scanned) return {fmt::format("{}_{}", stack, index), ""};
    if (block_ != "gemma3") return {stack, stack, index};
    constexpr int64_t kPattern = 6;
    const int64_t in_whole_patterns = a.layers - a.layers % kPattern;
    if (layer >= in_whole_patterns)
      return {fmt::format("layers_remainder.layers_{}", layer - in_whole_patterns), ""};
    return {fmt::format("layers.layers_{}", layer % kPattern), stack, layer / kPattern};
  }

  std::string name_of(const std::string& role, int64_t layer) const {
    if (role == "embedding") return "token_embedder.embedding";
    if (role == "final_norm") return "decoder.decoder_norm.scale";
    if (role == "head") return "decoder.logits_dense.kernel";
    const bool has_gemma_name = block_.starts_with("gemma") && modules().contains("gemma " + role);
    std::string name = modules().at(has_gemma_name ? "gemma " + role : role);
    const char* half = layer % 2 == 0 ? "_local" : "_global";
    name = replace_all(name, "*", block_ == "gemma2" ? half : "");

    const MaxTextForm& form = model_.form;
    if (form.fused_qkv) {
      for (const char* part : {".query.", ".key.", ".value."})
        name = replace_all(name, part, ".qkv_proj.");
    }
    if (role.starts_with("expert_") ? form.fused_experts : form.fused_mlp || !form.gated_mlp) {
      for (const char* part : {".wi_0", ".wi_1"}) name = replace_all(name, part, ".wi");
    }
    return fmt::format("decoder.{}.{}", stack_of(layer).prefix, name);
  }

  const WeightTree& tree_;
  const Model& model_;
  std::string block_;
};

}  // namespace

std::unique_ptr<Conventions> maxtext_conventions(const WeightTree& tree, const Model& model) {
  return std::make_unique<MaxTextConventions>(tree, model);
}

}  // namespace tensorferry
