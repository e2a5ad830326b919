#include <cmath>

#include "base/error.h"
#include "forward/conventions/conventions.h"
#include "model/family.h"

namespace tensorferry {
namespace {

// "@", "%" and "&" stand for a block's attention, routed experts and shared expert. "*" is where
// Gemma 2 says which half of its double layer a module is in.
const std::map<std::string, std::string>& maxtext_modules() {
  static const std::map<std::string, std::string> names = {
      {"query", "@.query.kernel"},
      {"key", "@.key.kernel"},
      {"value", "@.value.kernel"},
      {"query_bias", "@.query.bias"},
      {"key_bias", "@.key.bias"},
      {"value_bias", "@.value.bias"},
      {"query_norm", "@.query_norm.scale"},
      {"key_norm", "@.key_norm.scale"},
      {"out", "@.out.kernel"},
      {"out_bias", "@.out.bias"},
      {"sinks", "@.sinks"},
      {"gate", "mlp*.wi_0.kernel"},
      {"up", "mlp*.wi_1.kernel"},
      {"down", "mlp*.wo.kernel"},
      {"query_down", "@.wq_a.kernel"},
      {"query_down_norm", "@.q_norm.scale"},
      {"query_up", "@.wq_b.kernel"},
      {"kv_down", "@.wkv_a.kernel"},
      {"kv_down_norm", "@.kv_norm.scale"},
      {"kv_up", "@.wkv_b.kernel"},
      {"linear_qkvz", "attention.in_proj_qkvz.kernel"},
      {"linear_ba", "attention.in_proj_ba.kernel"},
      {"linear_convolution", "attention.conv1d.kernel"},
      {"linear_decay", "attention.A_log"},
      {"linear_step_bias", "attention.dt_bias"},
      {"linear_norm", "attention.norm.rms_norm.scale"},
      {"linear_out", "attention.out_proj.kernel"},
      {"router", "%.gate.kernel"},
      {"router_bias", "%.gate.bias"},
      {"expert_gate", "%.wi_0"},
      {"expert_up", "%.wi_1"},
      {"expert_down", "%.wo"},
      {"expert_gate_bias", "%.wi_0_bias"},
      {"expert_up_bias", "%.wi_1_bias"},
      {"expert_down_bias", "%.wo_bias"},
      {"shared_gate", "&.wi_0.kernel"},
      {"shared_up", "&.wi_1.kernel"},
      {"shared_down", "&.wo.kernel"},
      {"shared_damper", "mlp.shared_expert_gate.kernel"}};
  return names;
}

// What a decoder_block does in a way of its own.
struct Block {
  bool scales_scores = true;  // The others leave that to the weights.
  std::string attention = "self_attention*";
  std::string routed;
  std::string shared;
  std::map<std::string, std::string> norms = {{"attention_norm", "pre_self_attention_layer_norm"},
                                              {"mlp_norm", "post_self_attention_layer_norm"}};
  std::string place_in_cycle = "layers";
};

const Block& block_named(const std::string& name) {
  static const std::map<std::string, std::string> gemma = {
      {"attention_norm", "pre_self_attention_norm*"},
      {"post_attention_norm", "post_self_attention_norm*"},
      {"mlp_norm", "pre_ffw_norm*"},
      {"post_mlp_norm", "post_ffw_norm*"}};
  static const Block hybrid{
      .attention = "attention.attention",
      .routed = "mlp.routed_experts",
      .shared = "mlp.shared_expert",
      .norms = {{"attention_norm", "input_layernorm"}, {"mlp_norm", "post_attention_layernorm"}},
      .place_in_cycle = "layer"};
  static const std::map<std::string, Block> blocks = {
      {"llama2", {.scales_scores = false}},
      {"mistral", {.scales_scores = false}},
      {"mixtral", {.scales_scores = false, .routed = "MoeBlock_0"}},
      {"qwen2", {}},
      {"qwen3", {}},
      {"qwen3_moe", {.routed = "moe_block"}},
      {"qwen3_next", hybrid},
      {"qwen3_5", hybrid},
      {"gemma2", {.scales_scores = false, .norms = gemma}},
      {"gemma3", {.norms = gemma}},
      {"deepseek",
       {.routed = "DeepSeekMoeBlock_0.MoeBlock_0", .shared = "DeepSeekMoeBlock_0.shared_experts"}},
      {"gpt_oss", {.attention = "GptOssAttention", .routed = "GptOssMlp"}},
      {"olmo3",
       {.attention = "attention",
        .norms = {{"post_attention_norm", "post_self_attention_layer_norm"},
                  {"post_mlp_norm", "post_mlp_layer_norm"}}}}};
  return blocks.at(name);
}

struct Stack {
  std::string prefix;
  std::string logical;  // Empty where the layer is not stacked.
  int64_t index = 0;
  int64_t inner = -1;  // In a stack within that stack.
  Shape stage;         // In a pipeline: the repeat, if there are several, and the stage.
};

class MaxTextConventions : public Conventions {
 public:
  MaxTextConventions(const WeightTree& tree, const Model& model)
      : tree_(tree),
        model_(model),
        block_name_(model.architecture.family->names().decoder_block),
        block_(block_named(block_name_)) {
    const Architecture& a = model.architecture;
    if (block_.scales_scores) score_scale = 1 / std::sqrt(a.query_scalar);
    if (a.linear) norm_offset = 1;
    if (model.form.fused_experts) gate_place = GatePlace::kFirstHalf;
    if (model.form.scales_logits) logit_scale = 1 / std::sqrt(a.embed);
    rope_pairs = model.form.rope_pairs;
    gated_mlp = model.form.gated_mlp;
  }

  Param param(const std::string& role, int64_t layer) const override {
    const std::string name = name_of(role, layer);
    const Tensor& tensor = require_tensor(tree_, name);
    const RoleAxes axes = axes_of(role, model_.architecture);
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
    if (role.starts_with("expert_")) append({kExpertAxis}, 'e');
    if (!param.outputs_first) append(axes.inputs, 'i');
    if (name.ends_with(".wi.kernel") && model_.form.gated_mlp) append({kActivationsAxis}, 'f');
    append(axes.outputs, 'o');
    if (param.outputs_first) append(axes.inputs, 'i');
    const Stack stack = layer < 0 ? Stack{} : stack_of(layer);
    param.stacked = !stack.logical.empty();
    if (param.stacked) {
      const bool is_state = role == "router_bias" && model_.variant.router_bias_is_state;
      const size_t axis = is_state ? 0 : model_.form.scan_axis;
      Strings stacks = {stack.logical};
      if (stack.inner >= 0) stacks.emplace_back("local_layers");
      logical.insert(logical.begin() + static_cast<std::ptrdiff_t>(axis), stacks.begin(),
                     stacks.end());
      kinds.insert(axis, stack.inner >= 0 ? "ln" : "l");
    }
    logical.insert(logical.begin(), stack.stage.size(), "");
    kinds.insert(0, stack.stage.size(), 'p');
    param.stacked |= !stack.stage.empty();
    if (kinds.size() != tensor.shape.size()) fail_rank(tensor, kinds.size());

    param.output_axis = kinds.find('o');
    param.expert_axis = kinds.find('e');
    if (contains(name, ".qkv_proj.")) take_fused_heads(role, layer, param);
    for (size_t axis = 0; axis < kinds.size(); ++axis) {
      const int64_t extent = param.box.size[axis];
      if (kinds[axis] == 'i') param.inputs.push_back(extent);
      if (kinds[axis] == 'o') param.outputs.push_back(extent);
      if (kinds[axis] == 'e') param.experts = extent;
      if (kinds[axis] == 'l') take_index(param, axis, stack.index);
      if (kinds[axis] == 'p') take_index(param, axis, stack.stage[axis]);
      if (kinds[axis] == 'n') take_index(param, axis, stack.inner);
      if (kinds[axis] == 'f') take_index(param, axis, role.ends_with("gate") ? 0 : 1);
    }
    return param;
  }

 private:
  static void take_index(Param& param, size_t axis, int64_t index) {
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

  // Queries, keys and values lie along one axis. The output projection says how many are queries.
  void take_fused_heads(const std::string& role, int64_t layer, Param& fused) const {
    const size_t axis = fused.output_axis;
    const int64_t queries = param("out", layer).inputs[0];
    const int64_t rest = fused.box.size[axis] - queries;
    if (rest < 2 || rest % 2 != 0) {
      throw ShapeError(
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

  // The input passes through every stage, and then through every stage again for each repeat.
  Stack stack_in_pipeline(int64_t index) const {
    const Pipeline& pipeline = *model_.pipeline;
    const int64_t in_repeat = pipeline.stages * pipeline.per_stage;
    Stack stack{"pipeline_module.layers", "", index % pipeline.per_stage};
    if (pipeline.repeats > 1) stack.stage.push_back(index / in_repeat);
    stack.stage.push_back(index % in_repeat / pipeline.per_stage);
    if (pipeline.per_stage == 1) return stack;
    stack.prefix +=
        pipeline.scans_stage ? ".scanned_layers" : fmt::format(".layers_{}", stack.index);
    if (pipeline.scans_stage) stack.logical = "layers_per_stage";
    return stack;
  }

  Stack stack_of(int64_t layer) const {
    const Architecture& a = model_.architecture;
    std::string stack = "layers";
    int64_t index = block_name_ == "gemma2" ? layer / 2 : layer;
    if (block_name_ == "deepseek") {
      stack = a.has_experts(layer) ? "moe_layers" : "dense_layers";
      if (a.has_experts(layer)) index -= a.experts->dense_layers;
    }
    if (model_.pipeline && stack != "dense_layers") {
      if (index < model_.pipeline->layers()) return stack_in_pipeline(index);
      index -= model_.pipeline->layers();
      stack = a.experts ? "moe_layers_outside_pipeline" : "layers_outside_pipeline";
    }
    if (!model_.form.scanned) return {fmt::format("{}_{}", stack, index), ""};
    if (a.cycle == 1 && !a.linear) return {stack, stack, index};
    const int64_t in_whole_cycles = a.layers - a.layers % a.cycle;
    if (model_.variant.nests_cycles) {
      if (layer >= in_whole_cycles)
        return {"layers_remainder.local_layers", "local_layers", layer - in_whole_cycles};
      if (!a.is_linear(layer)) return {"layers.global_layer", stack, layer / a.cycle};
      return {"layers.local_layers", stack, layer / a.cycle, layer % a.cycle};
    }
    if (layer >= in_whole_cycles)
      return {fmt::format("layers_remainder.layers_{}", layer - in_whole_cycles), ""};
    return {fmt::format("layers.{}_{}", block_.place_in_cycle, layer % a.cycle), stack,
            layer / a.cycle};
  }

  std::string name_of(const std::string& role, int64_t layer) const {
    if (role == "embedding") return "token_embedder.embedding";
    if (role == "final_norm") return "decoder.decoder_norm.scale";
    if (role == "head") return "decoder.logits_dense.kernel";
    std::string name =
        block_.norms.contains(role) ? block_.norms.at(role) + ".scale" : maxtext_modules().at(role);
    name = replace_all(replace_all(replace_all(name, "@", block_.attention), "%", block_.routed),
                       "&", block_.shared);
    const char* half = layer % 2 == 0 ? "_local" : "_global";
    name = replace_all(name, "*", block_name_ == "gemma2" ? half : "");

    const MaxTextForm& form = model_.form;
    if (form.fused_qkv && !model_.architecture.latent) {
      for (const char* part : {".query.", ".key.", ".value."})
        name = replace_all(name, part, ".qkv_proj.");
    }
    const bool is_fused =
        role.starts_with("expert_") ? form.fused_experts : form.fused_mlp || !form.gated_mlp;
    if (is_fused && !role.ends_with("bias")) {
      for (const char* part : {".wi_0", ".wi_1"}) name = replace_all(name, part, ".wi");
    }
    return fmt::format("decoder.{}.{}", stack_of(layer).prefix, name);
  }

  const WeightTree& tree_;
  const Model& model_;
  std::string block_name_;
  const Block& block_;
};

}  // namespace

std::unique_ptr<Conventions> maxtext_conventions(const WeightTree& tree, const Model& model) {
  return std::make_unique<MaxTextConventions>(tree, model);
}

}  // namespace tensorferry
