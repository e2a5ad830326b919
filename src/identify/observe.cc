#include "identify/observe.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "model/family.h"
#include "model/vision.h"
#include "weight_tree/evidence.h"
#include "weight_tree/mtp_tensors.h"

namespace tensorferry {
namespace {

std::map<std::string, int64_t> stack_depths(const WeightTree& tree, size_t usual_axis) {
  std::map<std::string, int64_t> depths;
  std::set<int64_t> numbered;
  std::map<std::string, Votes> stacked;
  for (const auto& [name, tensor] : tree.tensors) {
    const LayerPath path = ScanLayout::parse(name);
    const Shape& shape = tensor.shape;
    const size_t scan_axis = path.is_on_axis_0 ? 0 : usual_axis;
    if (path.index >= 0) {
      if (path.stack == "layers") numbered.insert(path.index);
      depths[path.stack] = std::max(depths[path.stack], path.index + 1);
    } else if (path.is_stacked() && shape.size() > scan_axis) {
      const bool is_nested = path.member == ScanLayout::kLocalLayers &&
                             path.stack != ScanLayout::kRemainder && shape.size() > scan_axis + 1;
      const std::string stack = path.member.empty() ? path.stack : path.stack + "." + path.member;
      ++stacked[stack][shape[scan_axis] * (is_nested ? shape[scan_axis + 1] : 1)];
    }
  }
  int64_t in_blocks = 0;
  for (const auto& [stack, votes] : stacked) {
    depths[stack] = winner(votes, 0);
    if (stack.starts_with(ScanLayout::kBlocks)) in_blocks += depths[stack];
  }
  // The numbers of any layers after the scanned blocks count those too.
  if (!numbered.empty() && depths["layers"] - std::ssize(numbered) >= in_blocks)
    depths["layers"] -= in_blocks;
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
        if (dim.unit == 1) ++votes[dim.setting][tensor->shape[axis]];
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

// Sizes that show only times another, such as the heads of a flat kernel. That one must be known.
void propose_multiplied_sizes(const WeightTree& tree, const Settings& settings,
                              const std::map<std::string, Votes>& seen, Overrides& sizes) {
  std::map<std::string, Votes> votes;
  for (const Weight& weight : weights_of(model_in(tree, settings.with(sizes)))) {
    const Tensor* tensor = tree.find(weight.maxtext.name);
    if (tensor == nullptr || tensor->shape.size() != weight.dims.size()) continue;
    for (size_t axis = 0; axis < weight.dims.size(); ++axis) {
      const Dim& dim = weight.dims[axis];
      if (dim.unit > 1 && !dim.setting.empty() && !seen.contains(dim.setting) &&
          tensor->shape[axis] % dim.unit == 0)
        ++votes[dim.setting][tensor->shape[axis] / dim.unit];
    }
  }
  for (const auto& [key, counts] : votes)
    propose(settings, key, winner(counts, settings.integer(key) * scale_of(settings, key)), sizes);
}

// Flat experts have no more axes than their router. Nothing if the tree has no such pair.
std::optional<bool> has_flat_experts(const WeightTree& tree) {
  Votes flat;
  for (const auto& [name, tensor] : tree.tensors) {
    if (!name.ends_with(".wo") && !name.ends_with(".wi_0") && !name.ends_with(".wi_1") &&
        !name.ends_with(".wi"))
      continue;
    if (const Tensor* router = tree.find(name.substr(0, name.rfind('.')) + ".gate.kernel"))
      ++flat[router->shape.size() == tensor.shape.size() ? 1 : 0];
  }
  return flat.empty() ? std::nullopt : std::optional(winner(flat, 0) == 1);
}

// DeepSeek's sizes that show only as a sum or a product.
void propose_latent_sizes(const WeightTree& tree, const Settings& settings, Overrides& sizes) {
  const Architecture a = model_from_settings(settings.with(sizes)).architecture;
  const LatentAttention* latent = a.latent();
  if (latent == nullptr || !has_name_with(tree, ".wkv_a.")) return;
  propose(settings, "qk_rope_head_dim", last_extent(tree, ".wkv_a.kernel") - latent->kv_lora_rank,
          sizes);
  propose(settings, "qk_nope_head_dim", last_extent(tree, ".wkv_b.kernel") - latent->v_head_dim,
          sizes);
  const int64_t shared = std::max(last_extent(tree, "shared_experts.wi_0.kernel"),
                                  last_extent(tree, "shared_experts.wi.kernel"));
  if (const Experts* experts = a.experts(); experts != nullptr && shared % experts->mlp == 0)
    propose(settings, "shared_experts", shared / experts->mlp, sizes);
}

// Kimi-K3 lists the layers that have latent attention.
void propose_full_layers(const WeightTree& tree, const Settings& settings, Overrides& sizes) {
  if (settings.text("decoder_block") != "kimi_linear") return;
  const Model model = model_in(tree, settings.with(sizes));
  const Architecture& a = model.architecture;
  Strings full;
  bool differs = false;
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    const LayerSlot slot = a.family->maxtext.scan.slot(a, model.variant, layer);
    const auto has = [&](const char* tensor) {
      return tree.find(fmt::format("decoder.{}.self_attention.{}",
                                   model.form.scanned ? slot.scanned : slot.unscanned, tensor)) !=
             nullptr;
    };
    // A lost tensor is no evidence: the other kind must be there in its place.
    const bool is_said_full = a.layers[layer].latent() != nullptr;
    const bool is_other = has(is_said_full ? "A_log" : "wkv_a.kernel") &&
                          !has(is_said_full ? "wkv_a.kernel" : "A_log");
    if (is_said_full != is_other) full.push_back(std::to_string(layer));
    differs |= is_other;
  }
  if (differs) sizes["full_attn_layers"] = fmt::format("[{}]", join(full, ","));
}

// The last layers that have queries, and nothing for keys.
void propose_kv_sharing(const WeightTree& tree, const Settings& settings, int64_t depth,
                        Overrides& sizes) {
  const std::string key = "num_kv_shared_layers";
  const std::vector<ModelKey>& own = family_of(settings).maxtext.size_keys;
  if (depth == 0 ||
      std::none_of(own.begin(), own.end(), [&](ModelKey one) { return key == one.name(); }))
    return;
  const auto has = [&](int64_t layer, const char* tensor) {
    return tree.find(fmt::format("decoder.layers_{}.self_attention.{}", layer, tensor)) != nullptr;
  };
  int64_t first = depth;
  while (has(first - 1, "query.kernel") && !has(first - 1, "key.kernel") &&
         !has(first - 1, "key_norm.scale"))
    --first;
  if (depth - first != settings.integer(key)) sizes[key] = format_setting(depth - first);
}

}  // namespace

Overrides observe_layout(const WeightTree& tree) {
  if (tree.is_tunix) return {};
  const Tensor* embedding = tree.embedding();
  const int64_t embed =
      embedding == nullptr || embedding->shape.empty() ? 0 : embedding->shape.back();
  Votes scanned;
  Votes axis;
  bool fused_qkv = false;
  bool fused_mlp = false;
  bool fused_experts = false;
  for (const auto& [name, tensor] : tree.tensors) {
    const LayerPath path = ScanLayout::parse(name);
    if (path.stack.empty() || path.is_always_stacked) continue;
    ++scanned[path.is_stacked() || path.stack == ScanLayout::kRemainder ? 1 : 0];
    const Shape& shape = tensor.shape;
    // A norm inside the attention has another width.
    if (path.is_stacked() && !path.is_on_axis_0 && name.ends_with(".scale") &&
        !contains(name, "attention.") && shape.size() == 2 && shape[0] != shape[1]) {
      if (shape[0] == embed || shape[1] == embed) ++axis[shape[0] == embed ? 1 : 0];
    }
    fused_qkv |= contains(name, ".qkv_proj.");
    const size_t unfused_rank = path.is_stacked() ? 3 : 2;
    fused_mlp |= name.ends_with(".wi.kernel") && shape.size() > unfused_rank;
    fused_experts |= name.ends_with(".wi");
  }
  if (scanned.empty()) return {};
  // DeepSeek-V4's first layers are never stacked, and may outnumber its stacks.
  const bool is_scanned = winner(scanned, 1) == 1 ||
                          has_name_with(tree, "decoder.scanned_blocks.") ||
                          has_name_with(tree, "_layers_engram_");
  Overrides layout = {{"scan_layers", format_setting(is_scanned)},
                      {"fused_qkv", format_setting(fused_qkv)},
                      {"fused_mlp", format_setting(fused_mlp)},
                      {"prefuse_moe_weights", format_setting(fused_experts)}};
  if (const std::optional<bool> is_flat = has_flat_experts(tree)) {
    layout["moe_flat_fsdp_weights"] = format_setting(*is_flat);
    // Flat experts are fused by another setting.
    layout["moe_use_fused_gmm3d"] = format_setting(fused_experts && *is_flat);
    layout["prefuse_moe_weights"] = format_setting(fused_experts && !*is_flat);
  }
  if (!axis.empty()) layout["param_scan_axis"] = format_setting(winner(axis, 1));
  return layout;
}

Overrides layout_of_factors(const WeightTree& tree) {
  Overrides layout = observe_layout(tree);
  // In the order of names, an A comes first. On axis 1, A is [inputs, layers, rank] and B is
  // [rank, layers, outputs].
  const Shape& a = tree.tensors.begin()->second.shape;
  const Shape& b = std::next(tree.tensors.begin(), tree.tensors.size() > 1 ? 1 : 0)->second.shape;
  const bool is_on_axis_0 = a.size() > 2 && b.size() > 2 && (b[0] != a.back() || a[1] != b[1]);
  layout["param_scan_axis"] = is_on_axis_0 ? "0" : "1";
  layout["fused_mlp"] = format_setting(has_name_with(tree, ".wi.kernel"));
  return layout;
}

Overrides observe_sizes(const WeightTree& tree, const Settings& settings) {
  if (tree.is_tunix) return observe_tunix_sizes(tree, settings);
  Overrides sizes;
  int64_t depth = 0;
  int64_t places_in_cycle = 0;
  for (const auto& [stack, layers] : stack_depths(tree, settings.integer("param_scan_axis"))) {
    depth += layers;
    places_in_cycle += stack.starts_with("layers.layer_") ? 1 : 0;
    if (is_one_of(stack, {"dense_layers", "dense", "prefix_layers"}))
      propose(settings, "first_num_dense_layers", layers, sizes);
  }
  if (const Tensor* nested = tree.find("decoder.layers.local_layers.attention.A_log");
      nested != nullptr && nested->shape.size() == 3) {
    places_in_cycle = nested->shape[settings.integer("param_scan_axis") + 1] + 1;
  }
  propose(settings, "inhomogeneous_layer_cycle_interval", places_in_cycle, sizes);
  // A pipeline's stacks are not counted, so its depth stays as it is set.
  if (model_from_settings(settings).pipeline) depth = 0;
  propose(settings, "base_num_decoder_layers", depth, sizes);
  propose_kv_sharing(tree, settings, depth, sizes);
  propose_full_layers(tree, settings, sizes);
  if (has_name_with(tree, ".wkv_a.")) {
    const int64_t rank = last_extent(tree, ".wq_a.kernel");
    if (rank != settings.integer("q_lora_rank")) sizes["q_lora_rank"] = format_setting(rank);
  }
  const Model model = model_in(tree, settings.with(sizes));
  const std::map<std::string, Votes> seen = size_votes(tree, model);
  for (const auto& [key, votes] : seen) {
    propose(settings, key, winner(votes, settings.integer(key) * scale_of(settings, key)), sizes);
  }
  // MaxText refuses a model of experts alone unless these two agree.
  if (model.architecture.layers[0].mlp == 0 && !sizes.contains("base_moe_mlp_dim") &&
      model.architecture.family->converts() && sizes.contains("base_mlp_dim")) {
    sizes["base_moe_mlp_dim"] = sizes["base_mlp_dim"];
  }
  if (const LinearAttention* linear = model.architecture.linear();
      linear != nullptr && sizes.contains("gdn_num_value_heads")) {
    const int64_t value_heads = std::stoll(sizes["gdn_num_value_heads"]);
    propose(settings, "gdn_num_key_heads", std::gcd(value_heads, linear->key_heads), sizes);
  }
  propose_latent_sizes(tree, settings, sizes);
  // No older family has such sizes, and listing the weights again takes time.
  if (model.architecture.family->maxtext.is_new_in_0_2_7)
    propose_multiplied_sizes(tree, settings, seen, sizes);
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

Overrides observe_tower(const WeightTree& tree) {
  if (tree.vision.empty()) return {};
  return observe_vision([&](const std::string& name, size_t axis) -> int64_t {
    const Tensor* tensor = tree.find(name);
    return tensor != nullptr && axis < tensor->shape.size() ? tensor->shape[axis] : 0;
  });
}

Overrides observe_parts(const WeightTree& tree) {
  Overrides parts = observe_tower(tree);
  parts["mtp_num_layers"] = format_setting(count_mtp_layers(tree));
  if (tree.vision.empty()) parts["use_multimodal"] = "false";
  return parts;
}

}  // namespace tensorferry
