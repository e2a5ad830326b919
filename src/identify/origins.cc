#include "identify/origins.h"

#include <array>

#include "model/family.h"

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
      {a.attention_cap != 0, {"attn_logits_soft_cap"}},
      {has_window, {"sliding_window_size"}},
      {has_window && a.window_rope.base != a.rope.base, {"local_rope_max_timescale"}},
      {a.linear.has_value(), {"partial_rotary_factor", "gdn_num_key_heads"}},
      {a.experts.has_value(), {"num_experts_per_tok"}},
      {a.experts && a.experts->limit != 0, {"mlp_activations_limit"}},
      {a.latent.has_value(),
       {"mscale", "routed_score_func", "routed_scaling_factor", "n_routing_groups",
        "topk_routing_group"}}};
  Strings keys;
  for (const auto& [applies, some] : groups) {
    if (applies && a.family->converts()) keys.insert(keys.end(), some.begin(), some.end());
  }
  return keys;
}

}  // namespace tensorferry
