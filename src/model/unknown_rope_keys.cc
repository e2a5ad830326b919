#include "model/unknown_rope_keys.h"

#include "base/json.h"
#include "model/hf_model.h"
#include "model/hf_rope.h"

namespace tensorferry {
namespace {

constexpr const char* kParameters = "rope_parameters";
constexpr const char* kScaling = "rope_scaling";

Json unknown_members(const HfConfig& rope) {
  static const std::map<std::string, Strings> of_type = {
      {"llama3", {"low_freq_factor", "high_freq_factor", "original_max_position_embeddings"}},
      {"yarn",
       {"original_max_position_embeddings", "beta_fast", "beta_slow", "truncate",
        "attention_factor", "mscale", "mscale_all_dim"}}};
  const auto own = of_type.find(rope.text("rope_type", rope.text("type")));
  Json unknown = Json::object();
  for (const auto& [key, value] : rope.json().items()) {
    const bool is_known =
        is_one_of(key, {"rope_type", "type", "rope_theta", "factor", "partial_rotary_factor",
                        kSlidingLayers, "main", "compress"}) ||
        (own != of_type.end() && is_one_of(key, own->second));
    if (!is_known && !value.is_null()) unknown[key] = value;
  }
  return unknown;
}

double factor_of(const Rope& rope) {
  return rope.scaling.contains("factor") ? rope.scaling.at("factor") : 1;
}

void add_absent(const Json& members, Json& object) {
  for (const auto& [key, value] : members.items()) object.emplace(key, value);
}

}  // namespace

Json unknown_rope_keys(const HfConfig& config) {
  const HfConfig text = text_config(config);
  const HfConfig parameters = text.child(kParameters);
  Json unknown =
      unknown_members(parameters.has(kFullLayers) ? parameters.child(kFullLayers) : parameters);
  unknown.update(unknown_members(text.child(kScaling)));
  if (Json sliding = unknown_members(parameters.child(kSlidingLayers)); !sliding.empty())
    unknown[kSlidingLayers] = std::move(sliding);
  return unknown;
}

Json unknown_rope_keys(const HfConfig& config, const Rope& rope) {
  Json unknown = unknown_rope_keys(config);
  if (unknown.empty()) return unknown;
  const Rope original = architecture_from_hf(config).global_layer().rope;
  if (original.type == rope.type && factor_of(original) == factor_of(rope)) return unknown;
  // The others tune a scaling that the model no longer has.
  Json kept = Json::object();
  for (const auto& [key, value] : unknown.items()) {
    if (is_mrope_key(key) || key == kSlidingLayers) kept[key] = value;
  }
  return kept;
}

void keep_unknown_rope_keys(const HfConfig& before, const Rope& rope, Json& config, Notes& notes) {
  const Json all = unknown_rope_keys(before);
  Json kept = unknown_rope_keys(before, rope);
  for (const auto& [key, value] : all.items()) {
    if (kept.contains(key)) continue;
    notes.warn(fmt::format(
        "leaving {}: {} out of the RoPE settings, since it belongs to a scaling that was changed.",
        key, value.dump()));
  }
  if (kept.empty()) return;
  if (member(config, kParameters).is_object()) {
    Json& parameters = config[kParameters];
    if (kept.contains(kSlidingLayers) && parameters.contains(kSlidingLayers))
      add_absent(kept[kSlidingLayers], parameters[kSlidingLayers]);
    kept.erase(kSlidingLayers);
    add_absent(kept, parameters.contains(kFullLayers) ? parameters[kFullLayers] : parameters);
  }
  // An engine that reads them from rope_scaling must still find them there.
  if (member(config, kScaling).is_null() && !unknown_members(before.child(kScaling)).empty())
    config[kScaling] = {{"rope_type", rope.type}};
  if (member(config, kScaling).is_object()) add_absent(kept, config[kScaling]);
}

}  // namespace tensorferry
