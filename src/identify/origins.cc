#include "identify/origins.h"

#include <array>

#include "model/family.h"
#include "model/vision.h"

namespace tensorferry {

std::string_view name_of(Origin origin) {
  constexpr std::array kNames = {"argument", "run",       "record", "base",
                                 "shapes",   "reference", "assumed"};
  return kNames.at(static_cast<size_t>(origin));
}

void TracedSettings::lay(const Overrides& overrides, Origin origin) {
  values_ = values_.with(overrides);
  for (const auto& [key, value] : overrides) origins_[key] = origin;
}

Origin TracedSettings::origin_of(const std::string& key) const {
  const auto found = origins_.find(key);
  return found == origins_.end() ? rest_ : found->second;
}

Strings behaviour_keys(const Model& model) {
  const Architecture& a = model.architecture;
  if (!a.family->converts()) return {};
  const Experts* experts = a.experts();
  const bool is_yarn = model.settings.text("rope_type") == "yarn";
  const bool has_window = a.widest_window() > 0;
  const std::vector<std::pair<bool, Strings>> groups = {
      {true, {"rope_max_timescale", "rope_type"}},
      {!is_yarn && model.form.rope_pairs, {"rope_use_scale"}},
      {!is_yarn && !model.form.rope_pairs, {"rope_linear_scaling_factor"}},
      {is_yarn,
       {"rope_factor", "original_max_position_embeddings", "beta_fast", "beta_slow",
        "rope_interleave", "rope_truncate", "rope_attention_scaling"}},
      {true, {"normalization_layer_epsilon", "mlp_activations"}},
      {a.tied, {"normalize_embedding_logits"}},
      {a.logit_cap != 0, {"final_logits_soft_cap"}},
      {a.global_layer().attention_cap != 0, {"attn_logits_soft_cap"}},
      {has_window, {"sliding_window_size"}},
      {has_window && a.local_layer().rope.base != a.global_layer().rope.base,
       {"local_rope_max_timescale"}},
      {experts != nullptr, {"num_experts_per_tok"}},
      {experts != nullptr && experts->limit != 0, {"mlp_activations_limit"}}};
  Strings keys;
  for (const auto& [applies, some] : groups) {
    if (applies) keys.insert(keys.end(), some.begin(), some.end());
  }
  for (const ModelKey key : a.family->maxtext.behaviour_keys) keys.emplace_back(key.name());
  if (!a.vision) return keys;
  for (const ModelKey key : a.family->vision->behaviour_keys) keys.emplace_back(key.name());
  return keys;
}

}  // namespace tensorferry
