#include "identify/observe.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "model/blocks/blocks.h"
#include "model/blocks/mtp.h"
#include "model/blocks/siglip.h"
#include "model/family.h"
#include "weight_tree/evidence.h"

namespace tensorferry {
namespace {

// Where a tensor lies among the decoder's layers.
struct Position {
  std::string stack;   // "layers", "layers.layers_3", "dense_layers"; empty outside the layers.
  int64_t index = -1;  // Of a layer that is not stacked.
};

Position position_of(const std::string& name) {
  const Strings parts = split(name, '.');
  if (parts.size() > 3 &&
      (parts[1] == "scanned_blocks" || is_one_of(parts[2], {"local_layers", "global_layer"})))
    return {parts[1] + "." + parts[2]};
  if (parts.size() < 3 || parts[0] != "decoder" || !contains(parts[1], "layers") ||
      contains(parts[1], "pipeline"))
    return {};
  // Not such modules as layer_up_projection.
  const bool nested =
      parts[2].starts_with("layer") && is_digits(parts[2].substr(parts[2].find('_') + 1));
  if (nested && parts[1] == "layers") return {parts[1] + "." + parts[2]};
  const std::string& module = nested ? parts[2] : parts[1];
  const size_t number = module.rfind('_') + 1;
  const std::string digits = module.substr(number);
  if (!is_digits(digits) || digits.size() > 4) return {parts[1]};
  return {nested ? parts[1] : module.substr(0, number - 1), std::stoll(digits)};
}

std::map<std::string, int64_t> stack_depths(const WeightTree& tree, size_t scan_axis) {
  std::map<std::string, int64_t> depths;
  std::map<std::string, Votes> stacked;
  for (const auto& [name, tensor] : tree.tensors) {
    const Position position = position_of(name);
    if (position.index >= 0) {
      depths[position.stack] = std::max(depths[position.stack], position.index + 1);
    } else if (!position.stack.empty() && tensor.shape.size() > scan_axis) {
      const bool is_nested = position.stack.ends_with(".local_layers") &&
                             !contains(position.stack, "remainder") &&
                             tensor.shape.size() > scan_axis + 1;
      ++stacked[position.stack]
               [tensor.shape[scan_axis] * (is_nested ? tensor.shape[scan_axis + 1] : 1)];
    }
  }
  for (const auto& [stack, votes] : stacked) depths[stack] = winner(votes, 0);
  return depths;
}

void propose(const Settings& settings, const std::string& key, int64_t size, Overrides& out) {
  const int64_t scale = scale_of(settings, key);
  if (size > 0 && size % scale == 0 && size / scale != settings.integer(key)) {
    out[key] = format_setting(size / scale);
  }
}

std::map<std::string, Votes> size_votes(const WeightTree& tree, const Model& model) {
  std::map<std::string, Votes> votes;
  std::set<std::string> seen;
  Votes fused_heads;
  for (const Weight& weight : weights_of(model)) {
    const Tensor* tensor = tree.find(weight.maxtext.name);
    if (tensor == nullptr || tensor->shape.size() != weight.dims.size()) continue;
    if (!seen.insert(weight.maxtext.name).second) continue;
    for (size_t axis = 0; axis < weight.dims.size(); ++axis) {
      const Dim& dim = weight.dims[axis];
      if (!dim.setting.empty()) {
        ++votes[dim.setting][tensor->shape[axis]];
      } else if (dim.logical == "heads" && dim.total > 0) {
        ++fused_heads[tensor->shape[axis]];
      }
    }
  }
  if (!fused_heads.empty() && votes.contains("base_num_query_heads")) {
    const int64_t query_heads = winner(votes["base_num_query_heads"], 0);
    ++votes["base_num_kv_heads"][(winner(fused_heads, 0) - query_heads) / 2];
  }
  return votes;
}

// DeepSeek's sizes that show only as a sum or a product.
void propose_latent_sizes(const WeightTree& tree, const Settings& settings, Overrides& sizes) {
  const Architecture a = model_from_settings(settings.with(sizes)).architecture;
  if (!a.latent || !has_name_with(tree, ".wkv_a.")) return;
  const int64_t rope = last_extent(tree, ".wkv_a.kernel") - a.latent->kv_rank;
  propose(settings, "qk_rope_head_dim", rope, sizes);
  propose(settings, "qk_nope_head_dim", last_extent(tree, ".wkv_b.kernel") - a.latent->value_dim,
          sizes);
  const int64_t shared = std::max(last_extent(tree, "shared_experts.wi_0.kernel"),
                                  last_extent(tree, "shared_experts.wi.kernel"));
  if (shared % a.experts->mlp == 0)
    propose(settings, "shared_experts", shared / a.experts->mlp, sizes);
}

}  // namespace

Overrides observe_layout(const WeightTree& tree) {
  const Tensor* embedding = tree.find(kMaxTextEmbedding);
  const int64_t embed =
      embedding == nullptr || embedding->shape.empty() ? 0 : embedding->shape.back();
  Votes scanned;
  Votes axis;
  bool fused_qkv = false;
  bool fused_mlp = false;
  bool fused_experts = false;
  for (const auto& [name, tensor] : tree.tensors) {
    const Position position = position_of(name);
    if (position.stack.empty()) continue;
    ++scanned[position.index < 0 || position.stack == "layers_remainder" ? 1 : 0];
    const Shape& shape = tensor.shape;
    // A norm inside the attention has another width.
    if (position.index < 0 && name.ends_with(".scale") && !contains(name, "attention.") &&
        shape.size() == 2 && shape[0] != shape[1]) {
      if (shape[0] == embed || shape[1] == embed) ++axis[shape[0] == embed ? 1 : 0];
    }
    fused_qkv |= contains(name, ".qkv_proj.");
    const size_t unfused_rank = position.index < 0 ? 3 : 2;
    fused_mlp |= name.ends_with(".wi.kernel") && shape.size() > unfused_rank;
    fused_experts |= name.ends_with(".wi");
  }
  if (scanned.empty()) return {};
  // DeepSeek-V4's first layers are never stacked, and may outnumber its stacks.
  const bool is_scanned = winner(scanned, 1) == 1 || has_name_with(tree, "decoder.scanned_blocks.");
  Overrides layout = {{"scan_layers", format_setting(is_scanned)},
                      {"fused_qkv", format_setting(fused_qkv)},
                      {"fused_mlp", format_setting(fused_mlp)},
                      {"prefuse_moe_weights", format_setting(fused_experts)}};
  if (!axis.empty()) layout["param_scan_axis"] = format_setting(winner(axis, 1));
  return layout;
}

Overrides observe_sizes(const WeightTree& tree, const Settings& settings) {
  Overrides sizes;
  int64_t depth = 0;
  int64_t places_in_cycle = 0;
  for (const auto& [stack, layers] : stack_depths(tree, settings.integer("param_scan_axis"))) {
    depth += layers;
    places_in_cycle += stack.starts_with("layers.layer_") ? 1 : 0;
    if (stack == "dense_layers") propose(settings, "first_num_dense_layers", layers, sizes);
  }
  if (const Tensor* nested = tree.find("decoder.layers.local_layers.attention.A_log");
      nested != nullptr && nested->shape.size() == 3) {
    places_in_cycle = nested->shape[settings.integer("param_scan_axis") + 1] + 1;
  }
  propose(settings, "inhomogeneous_layer_cycle_interval", places_in_cycle, sizes);
  // A pipeline's stacks are not counted, so its depth stays as it is set.
  if (model_from_settings(settings).pipeline) depth = 0;
  propose(settings, "base_num_decoder_layers", depth, sizes);
  if (has_name_with(tree, ".wkv_a.")) {
    const int64_t rank = last_extent(tree, ".wq_a.kernel");
    if (rank != settings.integer("q_lora_rank")) sizes["q_lora_rank"] = format_setting(rank);
  }
  const Model model = model_in(tree, settings.with(sizes));
  for (const auto& [key, votes] : size_votes(tree, model)) {
    propose(settings, key, winner(votes, settings.integer(key) * scale_of(settings, key)), sizes);
  }
  // MaxText refuses a model of experts alone unless these two agree.
  if (model.architecture.has_experts(0) && !sizes.contains("base_moe_mlp_dim") &&
      model.architecture.family->converts() && sizes.contains("base_mlp_dim")) {
    sizes["base_moe_mlp_dim"] = sizes["base_mlp_dim"];
  }
  if (model.architecture.linear && sizes.contains("gdn_num_value_heads")) {
    const int64_t value_heads = std::stoll(sizes["gdn_num_value_heads"]);
    propose(settings, "gdn_num_key_heads",
            std::gcd(value_heads, model.architecture.linear->key_heads), sizes);
  }
  propose_latent_sizes(tree, settings, sizes);
  return sizes;
}

Overrides observe_extras(const WeightTree& tree) {
  const int64_t rank = last_extent(tree, "_lora_a");
  const Tensor* positions = tree.find("decoder.position_embedder.embedding");
  Overrides extras = {
      {"lora.enable_lora", format_setting(rank > 0)},
      {"trainable_position_size",
       format_setting(positions == nullptr || positions->shape.empty() ? -1
                                                                       : positions->shape[0])}};
  if (rank > 0) extras["lora.lora_rank"] = format_setting(rank);
  extras.merge(observe_parts(tree));
  return extras;
}

Overrides observe_parts(const WeightTree& tree) {
  Overrides parts = observe_siglip(tree);
  parts["mtp_num_layers"] = format_setting(count_mtp_layers(tree));
  if (tree.vision.empty()) parts["use_multimodal"] = "false";
  return parts;
}

}  // namespace tensorferry
