#include "models/observe.h"

#include <algorithm>
#include <set>

#include "models/blocks.h"
#include "models/family.h"

namespace tensorferry {
namespace {

using Votes = std::map<int64_t, int>;

int64_t winner(const Votes& votes, int64_t incumbent) {
  const auto rank = [&](const auto& entry) {
    return std::pair(entry.second, entry.first == incumbent);
  };
  return std::max_element(votes.begin(), votes.end(),
                          [&](const auto& a, const auto& b) { return rank(a) < rank(b); })
      ->first;
}

// Where a tensor lies among the decoder's layers.
struct Position {
  std::string stack;   // "layers", "layers.layers_3", "dense_layers"; empty outside the layers.
  int64_t index = -1;  // Of a layer that is not stacked.
};

Position position_of(const std::string& name) {
  const Strings parts = split(name, '.');
  if (parts.size() < 3 || parts[0] != "decoder" || !contains(parts[1], "layers") ||
      contains(parts[1], "pipeline"))
    return {};
  const bool nested = parts[2].starts_with("layers_");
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
      ++stacked[position.stack][tensor.shape[scan_axis]];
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

size_t count_mismatches(const WeightTree& tree, const Settings& settings) {
  return find_mismatches(blueprint_of(weights_of(model_from_settings(settings)), Side::kMaxText),
                         tree)
      .count();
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
    if (position.index < 0 && name.ends_with(".scale") && shape.size() == 2 &&
        shape[0] != shape[1]) {
      if (shape[0] == embed || shape[1] == embed) ++axis[shape[0] == embed ? 1 : 0];
    }
    fused_qkv |= contains(name, ".qkv_proj.");
    const size_t unfused_rank = position.index < 0 ? 3 : 2;
    fused_mlp |= name.ends_with(".wi.kernel") && shape.size() > unfused_rank;
    fused_experts |= name.ends_with(".wi");
  }
  if (scanned.empty()) return {};
  Overrides layout = {{"scan_layers", format_setting(winner(scanned, 1) == 1)},
                      {"fused_qkv", format_setting(fused_qkv)},
                      {"fused_mlp", format_setting(fused_mlp)},
                      {"prefuse_moe_weights", format_setting(fused_experts)}};
  if (!axis.empty()) layout["param_scan_axis"] = format_setting(winner(axis, 1));
  return layout;
}

Overrides observe_sizes(const WeightTree& tree, const Settings& settings) {
  Overrides sizes;
  int64_t depth = 0;
  for (const auto& [stack, layers] : stack_depths(tree, settings.integer("param_scan_axis"))) {
    depth += layers;
    if (stack == "dense_layers") propose(settings, "first_num_dense_layers", layers, sizes);
  }
  // A pipeline's stacks are not counted, so its depth stays as it is set.
  if (model_from_settings(settings).pipeline) depth = 0;
  propose(settings, "base_num_decoder_layers", depth, sizes);
  for (const auto& [key, votes] : size_votes(tree, model_from_settings(settings.with(sizes)))) {
    propose(settings, key, winner(votes, settings.integer(key) * scale_of(settings, key)), sizes);
  }
  return sizes;
}

bool fits(const WeightTree& tree, const Settings& settings) {
  // Most presets are ruled out by the embedding alone, at no cost.
  const Tensor* embedding = tree.find(kMaxTextEmbedding);
  const Shape expected{settings.integer("vocab_size"),
                       settings.integer("base_emb_dim") * scale_of(settings, "base_emb_dim")};
  return embedding != nullptr && embedding->shape == expected &&
         count_mismatches(tree, settings) == 0;
}

std::vector<const Preset*> fitting_presets(const WeightTree& tree, const Overrides& overrides) {
  const Overrides layout = observe_layout(tree);
  std::vector<const Preset*> fitting;
  for (const Preset& preset : presets()) {
    if (fits(tree, preset.settings().with(overrides).with(layout))) fitting.push_back(&preset);
  }
  return fitting;
}

Settings closest_settings(const WeightTree& tree) {
  Overrides seen = observe_layout(tree);
  seen["logits_via_embedding"] = format_setting(tree.find(kMaxTextHead) == nullptr);
  std::set<std::string> tried;
  Settings best;
  size_t fewest = SIZE_MAX;
  for (const Preset& preset : presets()) {
    if (!tried.insert(preset.overrides.at("decoder_block")).second) continue;
    Settings settings = preset.settings().with(seen);
    settings = settings.with(observe_sizes(tree, settings));
    if (const size_t count = count_mismatches(tree, settings); count < fewest) {
      fewest = count;
      best = settings;
    }
  }
  return best;
}

}  // namespace tensorferry
