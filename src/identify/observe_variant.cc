// What a tree shows of the choices that no setting records.
#include <algorithm>

#include "base/error.h"
#include "identify/observe.h"
#include "lora/adapter.h"
#include "weight_tree/evidence.h"
#include "weight_tree/mtp_tensors.h"

namespace tensorferry {
namespace {

// An NNX tree names no collections, so there only the shape can tell whether this is state.
const Tensor* stacked_nnx_bias(const WeightTree& tree) {
  const Tensor* bias = tree.find("decoder.moe_layers.DeepSeekMoeBlock_0.MoeBlock_0.gate.bias");
  const bool is_bare = bias != nullptr && bias->name.ends_with("value") &&
                       !contains(bias->name, "MoEBiasVar.") && !bias->name.starts_with("nnx_aux.");
  return is_bare && bias->shape.size() == 2 ? bias : nullptr;
}

bool has_router_state(const WeightTree& tree) {
  const auto is_state = [](const auto& entry) {
    const std::string& stored = entry.second.name;
    return contains(stored, "MoEBiasVar.") || stored.starts_with("nnx_aux.");
  };
  const Tensor* bias = stacked_nnx_bias(tree);
  const int64_t experts = last_extent(tree, "MoeBlock_0.gate.kernel");
  return std::any_of(tree.tensors.begin(), tree.tensors.end(), is_state) ||
         (bias != nullptr && bias->shape[0] != experts && bias->shape[1] == experts);
}

}  // namespace

Variant observe_variant(const WeightTree& tree) {
  return {.fused_hf_experts = has_name_with(tree, ".experts.gate_up_proj") ||
                              has_name_with(tree, ".experts.down_proj"),
          .legacy_moe_module = !has_name_with(tree, ".mlp."),
          .mtp_final_norms = has_mtp_final_norms(tree),
          .router_bias_is_state = has_router_state(tree),
          .nests_cycles = has_name_with(tree, ".local_layers."),
          .omits_lora_base = has_only_lora_factors(tree),
          .is_tunix = tree.is_tunix};
}

std::string version_doubt(const WeightTree& tree, const Model& model) {
  const Tensor* bias = stacked_nnx_bias(tree);
  if (bias == nullptr || bias->shape[0] != bias->shape[1] || bias->shape[0] == 1 ||
      model.form.scan_axis == 0) {
    return "";
  }
  return fmt::format(
      "{} is square, so it does not show whether its layers lie on axis 1, as of MaxText e591f30, "
      "or on axis 0, as in 0.2.7",
      bias->name);
}

Model model_in(const WeightTree& tree, const Settings& settings) {
  Model model = model_from_settings(settings);
  // A model that only the release has keeps the bias as state, whether or not the tree has it.
  const bool is_always_state = model.variant.router_bias_is_state;
  model.variant = observe_variant(tree);
  model.variant.router_bias_is_state |= is_always_state;
  return model;
}

}  // namespace tensorferry
