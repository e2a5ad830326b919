#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "forward/conventions/alike_names.h"
#include "forward/conventions/conventions.h"
#include "forward/conventions/maxtext_blocks.h"
#include "forward/conventions/sparse_names.h"
#include "model/family.h"

namespace tensorferry {
namespace {

struct Stack {
  std::string prefix;
  std::string logical;  // Empty where the layer is not stacked.
  int64_t index = 0;
  int64_t inner = -1;  // In a stack within that stack.
  Shape stage;         // In a pipeline: the repeat, if there are several, and the stage.
};

// What one axis of a tensor is to the matrix that is read from it.
struct TensorAxis {
  enum Kind : uint8_t { kInput, kOutput, kExperts, kExpertRows, kOneIndex };

  Kind kind;
  std::string logical;
  int64_t index = 0;  // The one that is taken.
};

class MaxTextConventions : public Conventions {
 public:
  MaxTextConventions(const WeightTree& tree, const Model& model)
      : tree_(tree),
        model_(model),
        architecture_(model.architecture),
        block_(maxtext_block(architecture_.family->maxtext.decoder_block)) {
    scales_scores = block_.scales_scores;
    shards_norms = block_.shards_norms;
    if (block_.zero_centered_norms) norm_offset = 1;
    if (model.form.fused_experts) gate_place = GatePlace::kFirstHalf;
    if (model.form.scales_logits) logit_scale = 1 / std::sqrt(architecture_.embed);
    rope_pairs = model.form.rope_pairs;
    gated_mlp = model.form.gated_mlp;
    scales_normalized_streams = !block_.joins_mixes;
  }

  Param param(const Role& role, int64_t layer) const override {
    const Stack stack = layer < 0 ? Stack{} : stack_of(layer);
    const Tensor& tensor = require_tensor(tree_, name_of(role, layer, stack));
    Param param{&tensor, Box::whole(tensor.shape)};
    param.layer = layer;
    param.sharded_shape = tensor.shape;
    param.outputs_first = is_table(role);
    param.stacked = !stack.logical.empty() || !stack.stage.empty();
    const std::vector<TensorAxis> axes = tensor_axes(role, layer, stack);
    if (axes.size() != tensor.shape.size()) fail_rank(tensor, axes.size());
    while (axes[param.output_axis].kind != TensorAxis::kOutput) ++param.output_axis;
    if (has_fused_heads(role)) take_fused_heads(role, layer, param);
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      const int64_t extent = param.box.size[axis];
      param.logical.push_back(axes[axis].logical);
      if (axes[axis].kind == TensorAxis::kInput) param.inputs.push_back(extent);
      if (axes[axis].kind == TensorAxis::kOutput) param.outputs.push_back(extent);
      if (axes[axis].kind == TensorAxis::kOneIndex) take_index(param, axis, axes[axis].index);
      if (axes[axis].kind == TensorAxis::kExpertRows) {
        param.experts = architecture_.layer(layer).experts->count;
        param.inputs.push_back(param.expert_extent = extent / param.experts);
        param.expert_axis = axis;
      }
      if (axes[axis].kind != TensorAxis::kExperts) continue;
      param.experts = extent;
      param.expert_axis = axis;
    }
    if (!role.is_of_hyper_connection() || layer < 0 || !block_.joins_mixes) return param;
    return part_of_mixes(param, role, *architecture_.hyper_connections);
  }

 private:
  bool has_fused_heads(const Role& role) const {
    const bool is_qkv =
        role.kind == Role::kQuery || role.kind == Role::kKey || role.kind == Role::kValue;
    return is_qkv && model_.form.fused_qkv && architecture_.global_layer().grouped() != nullptr;
  }

  std::vector<TensorAxis> tensor_axes(const Role& role, int64_t layer, const Stack& stack) const {
    const RoleAxes matrix = axes_of(role, architecture_.layer(layer), shards_norms);
    std::vector<TensorAxis> axes;
    const auto append = [&](TensorAxis::Kind kind, const Strings& names) {
      for (const std::string& name : names) axes.push_back({kind, name});
    };
    if (role.is_of_routed_expert()) append(TensorAxis::kExperts, {kExpertAxis});
    if (role == Role::kOutDown) append(TensorAxis::kExperts, {"o_groups"});
    if (!is_table(role)) append(TensorAxis::kInput, matrix.inputs);
    const Role gate = role.as_gate();
    if (model_.form.fused_mlp && gated_mlp && (gate == Role::kGate || gate == Role::kSharedGate))
      axes.push_back({TensorAxis::kOneIndex, kActivationsAxis, role == gate ? 0 : 1});
    append(TensorAxis::kOutput, matrix.outputs);
    if (role.kind == Role::kHyperRes && role.is_bias)
      append(TensorAxis::kOutput, {""});  // A square.
    if (is_table(role)) append(TensorAxis::kInput, matrix.inputs);
    if (model_.form.flat_experts && role.is_of_routed_expert() && !role.is_bias) {
      axes = {{TensorAxis::kExpertRows, "embed_moe"},
              {TensorAxis::kOutput, role == Role::kExpertDown ? "" : "mlp_moe"}};
    }

    const bool is_state = role == Role(Role::kRouter).bias() &&
                          (block_.router_bias_is_state || model_.variant.router_bias_is_state);
    const auto scan_axis = static_cast<std::ptrdiff_t>(is_state ? 0 : model_.form.scan_axis);
    if (stack.inner >= 0)
      axes.insert(axes.begin() + scan_axis, {TensorAxis::kOneIndex, "local_layers", stack.inner});
    if (!stack.logical.empty())
      axes.insert(axes.begin() + scan_axis, {TensorAxis::kOneIndex, stack.logical, stack.index});
    for (auto index = stack.stage.rbegin(); index != stack.stage.rend(); ++index)
      axes.insert(axes.begin(), {TensorAxis::kOneIndex, "", *index});
    return axes;
  }

  // Queries, keys and values lie along one axis. The output projection says how many are queries.
  void take_fused_heads(const Role& role, int64_t layer, Param& fused) const {
    const size_t axis = fused.output_axis;
    const int64_t queries = param(Role::kOut, layer).inputs[0];
    const int64_t rest = fused.box.size[axis] - queries;
    if (rest < 2 || rest % 2 != 0) {
      throw ShapeError(
          "shape-mismatch",
          fmt::format(
              "the {} heads of {} are not {} query heads and equal numbers of key and value heads",
              fused.box.size[axis], fused.tensor->name, queries),
          "Convert again.", fused.tensor->name);
    }
    const bool is_query = role.kind == Role::kQuery;
    fused.box.start[axis] = is_query ? 0 : queries + (role.kind == Role::kValue ? rest / 2 : 0);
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

  Stack stack_in_cycle(int64_t layer) const {
    const int64_t cycle = architecture_.cycle;
    const int64_t left_over = layer - (architecture_.depth() - architecture_.depth() % cycle);
    if (!block_.scans_blocks && !model_.variant.nests_cycles) {
      if (left_over >= 0) return {fmt::format("layers_remainder.layers_{}", left_over), ""};
      return {fmt::format("layers.{}_{}", block_.place_in_cycle, layer % cycle), "layers",
              layer / cycle};
    }
    if (left_over >= 0) return {"layers_remainder.local_layers", "local_layers", left_over};
    const std::string outer = block_.scans_blocks ? "scanned_blocks" : "layers";
    if (layer % cycle == cycle - 1) return {outer + ".global_layer", "layers", layer / cycle};
    return {outer + ".local_layers", "layers", layer / cycle, layer % cycle};
  }

  Stack stack_after_prefix(int64_t layer) const {
    const Architecture& a = architecture_;
    const int64_t place = layer - a.layers_before_cycles;
    const int64_t whole_cycles = (a.depth() - a.layers_before_cycles) / a.cycle;
    if (place < 0 || (place / a.cycle == whole_cycles && !block_.stacks_a_partial_cycle))
      return {fmt::format("layers_{}", layer), ""};
    return {fmt::format("scanned_blocks.layers_{}", place % a.cycle), "scanned_blocks",
            place / a.cycle};
  }

  Stack stack_of(int64_t layer) const {
    const Architecture& a = architecture_;
    const bool is_dense_stack = block_.stacks_dense_and_moe_apart && !a.layers[layer].experts;
    std::string stack = is_dense_stack ? "dense_layers" : "layers";
    int64_t index = block_.pairs_layers ? layer / 2 : layer;
    if (block_.stacks_dense_and_moe_apart && !is_dense_stack) {
      stack = "moe_layers";
      index -= a.leading_dense_layers();
    }
    if (model_.pipeline && !is_dense_stack) {
      if (index < model_.pipeline->layers()) return stack_in_pipeline(index);
      index -= model_.pipeline->layers();
      stack = a.experts() != nullptr ? "moe_layers_outside_pipeline" : "layers_outside_pipeline";
    }
    if (!model_.form.scanned) return {fmt::format("{}_{}", stack, index), ""};
    if (block_.scans_after_prefix) return stack_after_prefix(layer);
    const bool has_cycle = block_.scans_blocks || (block_.place_in_cycle != nullptr &&
                                                   (a.cycle > 1 || block_.stacks_a_cycle_of_one));
    return has_cycle ? stack_in_cycle(layer) : Stack{stack, stack, index};
  }

  std::string name_of(const Role& role, int64_t layer, const Stack& stack) const {
    std::string sparse = module_named_alike(role, architecture_, layer);
    // MaxText has its own names for the attention and its output.
    sparse = replace_all(replace_all(sparse, "self_attn.", "self_attention."), ".o_proj", ".out");
    if (!sparse.empty() && role != Role::kLinearDecay && role != Role::kLinearStepBias)
      sparse += role.is_norm() ? ".scale" : ".kernel";
    if (sparse.empty())
      sparse = maxtext_sparse_tensor(role, architecture_.layer(layer), block_.joins_mixes);
    if (!sparse.empty())
      return layer < 0 ? "decoder." + sparse : fmt::format("decoder.{}.{}", stack.prefix, sparse);
    switch (role.kind) {
      case Role::kEmbedding:
        return "token_embedder.embedding";
      case Role::kFinalNorm:
        return "decoder.decoder_norm.scale";
      case Role::kHead:
        return "decoder.logits_dense.kernel";
      case Role::kPerLayerEmbedding:
        return "decoder.per_layer_embedder.embed_tokens_per_layer";
      case Role::kPerLayerModelProjection:
        return "decoder.per_layer_embedder.per_layer_model_projection.kernel";
      case Role::kPerLayerProjectionNorm:
        return "decoder.per_layer_embedder.per_layer_projection_norm.scale";
      default:
        return fmt::format("decoder.{}.{}", stack.prefix, tensor_name(role, layer));
    }
  }

  // Some parameters are no module's kernel, bias or scale.
  std::string tensor_name(const Role& role, int64_t layer) const {
    const std::string routed = block_.routed_experts;
    const std::string bias = role.is_bias ? "_bias" : "";
    const bool is_fused = model_.form.fused_experts && !role.is_bias;
    switch (role.kind) {
      case Role::kSinks:
        return fmt::format("{}.sinks", block_.attention);
      case Role::kLinearDecay:
        return "attention.A_log";
      case Role::kLinearStepBias:
        return "attention.dt_bias";
      case Role::kExpertGate:
        return routed + (is_fused ? ".wi" : ".wi_0") + bias;
      case Role::kExpertUp:
        return routed + (is_fused ? ".wi" : ".wi_1") + bias;
      case Role::kExpertDown:
        return routed + ".wo" + bias;
      case Role::kHashTable:
        return routed + ".tid2eid";
      case Role::kPerExpertScale:
        return routed + ".per_expert_scale";
      case Role::kRouterScale:
        return "mlp.pre_forward_scale_2";
      case Role::kLayerScalar:
        return "layer_scalar";
      default:
        return module_name(role, layer) + (role.is_bias     ? ".bias"
                                           : role.is_norm() ? ".scale"
                                                            : ".kernel");
    }
  }

  std::string module_name(const Role& role, int64_t layer) const {
    const std::string half = !block_.pairs_layers ? "" : layer % 2 == 0 ? "_local" : "_global";
    const std::string attention = block_.attention + half;
    const std::string shared = block_.shared_experts;
    const std::string mlp = architecture_.layer(layer).experts ? shared : "mlp" + half;
    const bool has_one_input = model_.form.fused_mlp || !gated_mlp;
    if (has_fused_heads(role)) return attention + ".qkv_proj";
    switch (role.kind) {
      case Role::kAttentionNorm:
        return block_.norms.attention + half;
      case Role::kPostAttentionNorm:
        return block_.norms.post_attention + half;
      case Role::kMlpNorm:
        return block_.norms.mlp + half;
      case Role::kPostMlpNorm:
        return block_.norms.post_mlp + half;
      case Role::kQuery:
        return attention + ".query";
      case Role::kKey:
        return attention + ".key";
      case Role::kValue:
        return attention + ".value";
      case Role::kOut:
        return attention + ".out";
      case Role::kAttentionGate:
        return attention + block_.attention_gate;
      case Role::kQueryNorm:
        return attention + ".query_norm";
      case Role::kKeyNorm:
        return attention + ".key_norm";
      case Role::kValueNorm:
        return attention + ".value_norm";
      case Role::kQueryDown:
        return attention + ".wq_a";
      case Role::kQueryDownNorm:
        return attention + ".q_norm";
      case Role::kQueryUp:
        return attention + ".wq_b";
      case Role::kKvDown:
        return attention + ".wkv_a";
      case Role::kKvDownNorm:
        return attention + ".kv_norm";
      case Role::kKvUp:
        return attention + ".wkv_b";
      case Role::kLinearQkvz:
        return "attention.in_proj_qkvz";
      case Role::kLinearBa:
        return "attention.in_proj_ba";
      case Role::kLinearConvolution:
        return "attention.conv1d";
      case Role::kLinearNorm:
        return "attention.norm.rms_norm";
      case Role::kLinearOut:
        return "attention.out_proj";
      case Role::kGate:
        return mlp + (has_one_input ? ".wi" : ".wi_0");
      case Role::kUp:
        return mlp + (has_one_input ? ".wi" : ".wi_1");
      case Role::kDown:
        return mlp + ".wo";
      case Role::kRouter:
        return fmt::format("{}.gate", block_.routed_experts);
      case Role::kSharedGate:
        return shared + (has_one_input ? ".wi" : ".wi_0");
      case Role::kSharedUp:
        return shared + (has_one_input ? ".wi" : ".wi_1");
      case Role::kSharedDown:
        return shared + ".wo";
      case Role::kSharedExpertGate:
        return "mlp.shared_expert_gate";
      case Role::kLatentDown:
        return "mlp.routed_expert_down_proj";
      case Role::kLatentNorm:
        return "mlp.routed_expert_norm";
      case Role::kLatentUp:
        return "mlp.routed_expert_up_proj";
      case Role::kPostDenseNorm:
        return "mlp.post_feedforward_layernorm_1";
      case Role::kExpertsNorm:
        return "mlp.pre_feedforward_layernorm_2";
      case Role::kPostExpertsNorm:
        return "mlp.post_feedforward_layernorm_2";
      case Role::kPerLayerInputGate:
        return "per_layer_input_gate";
      case Role::kPerLayerProjection:
        return "per_layer_projection";
      case Role::kPostPerLayerInputNorm:
        return "post_per_layer_input_norm";
      default:
        throw std::logic_error("MaxText has no module for " + role.name());
    }
  }

  const WeightTree& tree_;
  const Model& model_;
  const Architecture& architecture_;
  const MaxTextBlock& block_;
};

}  // namespace

std::unique_ptr<Conventions> maxtext_conventions(const WeightTree& tree, const Model& model) {
  return std::make_unique<MaxTextConventions>(tree, model);
}

}  // namespace tensorferry
