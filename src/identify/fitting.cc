// Finds the presets, or else the family, that would build a tree.
#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "identify/observe.h"
#include "model/family.h"
#include "weight_tree/evidence.h"
#include "weight_tree/mtp_tensors.h"

namespace tensorferry {
namespace {

// Only the product of the key heads and their size shows, so this is just one split that fits.
Overrides fitting_key_heads(const WeightTree& tree, const Architecture& a) {
  const LinearAttention* linear = a.linear();
  if (linear == nullptr) return {};
  const int64_t keys = (last_extent(tree, ".conv1d.kernel") - linear->values()) / 2;
  if (keys <= 0 || keys == linear->keys()) return {};
  return {{"gdn_num_key_heads", "1"}, {"gdn_key_head_dim", format_setting(keys)}};
}

// Likewise for flat heads without a norm, as Granite has.
Overrides fitting_flat_heads(const WeightTree& tree, const Architecture& a) {
  const GroupedAttention* heads = a.global_layer().grouped();
  const int64_t queries = last_extent(tree, ".q_proj.kernel");
  const int64_t keys = last_extent(tree, ".k_proj.kernel");
  if (heads == nullptr || heads->qk_norm != QkNorm::kNone ||
      !a.family->maxtext.scan.is_always_stacked || queries == 0 || keys == 0)
    return {};
  const int64_t head = std::gcd(std::gcd(queries, keys), heads->head_dim);
  return {{"head_dim", format_setting(head)},
          {"base_num_query_heads", format_setting(queries / head)},
          {"base_num_kv_heads", format_setting(keys / head)}};
}

size_t count_mismatches(const WeightTree& tree, const Settings& settings) {
  return find_mismatches(expected_in(tree, weights_of(model_in(tree, settings))), tree).count();
}

// A model with towers has the text model of a plain one, and those that convert say more.
void keep_likeliest(const WeightTree& tree, std::vector<const Preset*>& fitting) {
  const auto keep = [&](const auto& is_likely) {
    if (std::none_of(fitting.begin(), fitting.end(), is_likely)) return;
    std::erase_if(fitting, [&](const Preset* preset) { return !is_likely(preset); });
  };
  keep([&](const Preset* preset) {
    return preset->settings().flag("use_multimodal") != tree.vision.empty();
  });
  keep([](const Preset* preset) { return family_of(preset->settings()).converts(); });
}

// A preset's rotated part may be wider than a small model's heads, which is then no model at all.
Overrides fitting_rotated_part(const WeightTree& tree, const Settings& settings) {
  int64_t rotated = settings.integer("qk_rope_head_dim");
  for (const char* norm : {"indexer.k_norm.scale", "indexer.kv_norm.scale"}) {
    for (const auto& [name, tensor] : tree.tensors) {
      if (!name.ends_with(norm) || tensor.shape.empty()) continue;
      const bool is_layers_first =
          tensor.shape.size() > 1 && settings.integer("param_scan_axis") == 0;
      rotated =
          std::min(rotated, (is_layers_first ? tensor.shape.back() : tensor.shape[0]) / 2 * 2);
    }
  }
  return {{"qk_rope_head_dim", format_setting(rotated)}};
}

Settings at_own_sizes(const WeightTree& tree, Settings settings) {
  settings = settings.with(fitting_rotated_part(tree, settings));
  settings = settings.with(observe_sizes(tree, settings));
  const Architecture a = model_from_settings(settings).architecture;
  settings = settings.with(fitting_key_heads(tree, a)).with(fitting_flat_heads(tree, a));
  // No shape shows this, but it cannot be more than there are.
  const int64_t per_token =
      std::min(settings.integer("num_experts_per_tok"), settings.integer("num_experts"));
  return settings.with({{"num_experts_per_tok", format_setting(per_token)}});
}

}  // namespace

bool fits(const WeightTree& tree, const Settings& settings) {
  // Most presets are ruled out by the embedding alone, at no cost.
  const Tensor* embedding = tree.embedding();
  const Shape expected{settings.integer("vocab_size"),
                       settings.integer("base_emb_dim") * scale_of(settings, "base_emb_dim")};
  return embedding != nullptr && embedding->shape == expected &&
         count_mismatches(tree, settings) == 0;
}

std::vector<const Preset*> fitting_presets(const WeightTree& tree, const Overrides& overrides) {
  Overrides layout = observe_layout(tree);
  layout["mtp_num_layers"] = format_setting(count_mtp_layers(tree));
  std::vector<const Preset*> fitting;
  for (const Preset& preset : presets()) {
    try {
      if (fits(tree, preset.settings().with(overrides).with(layout))) fitting.push_back(&preset);
    } catch (const InputError&) {
      // Settings that this preset cannot take say that it is another.
    }
  }
  keep_likeliest(tree, fitting);
  return fitting;
}

Settings closest_settings(const WeightTree& tree) {
  Overrides seen = observe_layout(tree);
  seen["mtp_num_layers"] = format_setting(count_mtp_layers(tree));
  seen["logits_via_embedding"] = format_setting(tree.head() == nullptr);
  std::set<std::pair<const Family*, bool>> tried;
  Settings best;
  size_t fewest = SIZE_MAX;
  for (const Preset& preset : presets()) {
    const Settings plain = preset.settings().with(seen);
    if (!tree.is_tunix && tree.find(family_of(plain).maxtext.outer.embedding) != tree.embedding())
      continue;
    // A family may have presets with and without experts.
    if (!tried.emplace(&family_of(plain), plain.integer("num_experts") > 1).second) continue;
    try {
      const Family& family = family_of(plain);
      Settings settings = at_own_sizes(tree, plain);
      if (family.vision != nullptr && plain.flag("use_multimodal"))
        settings = settings.with(observe_tower(tree));
      // The text model of a family with a tower may be just like that of a family without.
      const bool takes_tower = family.vision != nullptr || family.maxtext.has_other_modalities;
      const size_t count =
          count_mismatches(tree, settings) + (takes_tower ? 0 : tree.vision.size());
      if (count == 0) return settings;
      if (count < fewest) best = settings;
      fewest = std::min(fewest, count);
    } catch (const InputError&) {
      // This family cannot have the tree's layout or sizes at all.
    }
  }
  // A later preset of a family may differ from its first in more than sizes.
  const std::vector<const Preset*> fitting = fitting_presets(tree, {});
  return fitting.empty() ? best : fitting[0]->settings().with(seen);
}

}  // namespace tensorferry
