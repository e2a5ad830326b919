#include "model/hf_rope.h"

#include <cmath>

#include "base/json.h"
#include "model/family.h"
#include "model/hf_model.h"

namespace tensorferry {
namespace {

double yarn_attention_factor(const HfConfig& scaling, double factor) {
  const auto gain = [&](double mscale) {
    return factor <= 1 ? 1 : 0.1 * mscale * std::log(factor) + 1;
  };
  const double mscale = scaling.number("mscale", 0);
  const double all_dims = scaling.number("mscale_all_dim", 0);
  return scaling.number("attention_factor",
                        mscale != 0 && all_dims != 0 ? gain(mscale) / gain(all_dims) : gain(1));
}

void read_scaling(const HfConfig& config, const HfConfig& scaling, Rope& rope) {
  rope.type = scaling.text("rope_type", scaling.text("type", "default"));
  if (rope.type == "default") return;
  const double factor = rope.scaling["factor"] = scaling.number("factor", 1);
  const std::string original = "original_max_position_embeddings";
  if (rope.type == "llama3") {
    for (const char* key : {"low_freq_factor", "high_freq_factor", original.c_str()})
      rope.scaling[key] = scaling.number(key);
  } else if (rope.type == "yarn") {
    rope.scaling[original] =
        scaling.has(original) ? scaling.number(original) : config.number("max_position_embeddings");
    rope.scaling["beta_fast"] = scaling.number("beta_fast", 32);
    rope.scaling["beta_slow"] = scaling.number("beta_slow", 1);
    rope.scaling["truncate"] = scaling.flag("truncate", true) ? 1 : 0;
    rope.scaling["attention_factor"] = yarn_attention_factor(scaling, factor);
  } else if (rope.type == kProportionalRope) {
    rope.partial_rotary_factor = read_partial_rotary_factor(scaling, scaling);
    if (factor == 1) rope.scaling.clear();
  }
  const bool is_idle = rope.type == "linear" ||
                       (rope.type == "yarn" && rope.scaling["attention_factor"] == 1) ||
                       (rope.type == kProportionalRope && rope.partial_rotary_factor == 1);
  if (is_idle && factor == 1) rope = {rope.base};
}

Json rope_scaling(const Rope& rope) {
  Json scaling = {{"rope_type", rope.type}};
  for (const auto& [key, value] : rope.scaling) scaling[key] = value;
  if (scaling.contains("truncate")) scaling["truncate"] = scaling["truncate"] != 0;
  if (const auto original = scaling.find("original_max_position_embeddings");
      original != scaling.end()) {
    *original = whole_if_possible(*original);
  }
  if (rope.type == kProportionalRope) scaling["partial_rotary_factor"] = rope.partial_rotary_factor;
  return scaling;
}

}  // namespace

Rope read_hf_rope(const HfConfig& config, const HfConfig& parameters, const RopeSpelling& old) {
  const HfConfig scaling = config.child(old.scaling_key);
  const double old_base = config.number(old.base_key, scaling.number("rope_theta", 0));
  Rope rope{parameters.number("rope_theta", old_base > 0 ? old_base : old.default_base)};
  if (old_base > 0 && old_base != rope.base) {
    fail(
        "{}: {} is {} but rope_parameters says {}, so transformers 4 and 5 would disagree. Make "
        "them equal.",
        config.origin(), old.base_key, old_base, rope.base);
  }
  read_scaling(config, scaling.json().empty() ? parameters : scaling, rope);
  return rope;
}

double read_partial_rotary_factor(const HfConfig& config, const HfConfig& parameters) {
  const std::string key = "partial_rotary_factor";
  const double share = parameters.number(key, config.number(key, 1));
  if (share <= 0 || share > 1)
    fail("{}: {} is {}, and must be above 0 and at most 1.", config.origin(), key, share);
  return share;
}

Json rope_parameters(const Rope& rope) {
  Json parameters = rope_scaling(rope);
  parameters["rope_theta"] = rope.base;
  return parameters;
}

void write_hf_rope(const Rope& rope, Json& config) {
  // A recorded scaling that we only pass through may have parameters that we do not read.
  if (!is_one_of(rope.type, {"default", "linear", "llama3", "yarn"})) return;
  config["rope_theta"] = rope.base;
  config["rope_scaling"] = rope.type == "default" ? Json() : rope_scaling(rope);
  config["rope_parameters"] = rope_parameters(rope);
}

void refuse_shadowed_rope(const HfConfig& config, const Architecture& a) {
  const HfConfig text = text_config(config);
  const HfConfig scaling = text.child("rope_scaling");
  if (scaling.json().empty()) return;
  const HfConfig defaults = text_config_with_defaults(config);
  const std::pair<const char*, double> settings[] = {
      {"rope_theta", a.family->hf.default_rope_theta},
      {"partial_rotary_factor", defaults.number("partial_rotary_factor", 1)}};
  for (const auto& [key, otherwise] : settings) {
    const double used = scaling.number(key, text.number(key, otherwise));
    if (const double meant = text.child("rope_parameters").number(key, used); meant != used) {
      fail(
          "{0}: rope_scaling takes the place of rope_parameters, so transformers ignores its {1} "
          "of "
          "{2} and uses {3}. Add \"{1}\": {2} beside rope_scaling.",
          config.origin(), key, meant, used);
    }
    if (const double outer = text.number(key, used); outer != used) {
      fail(
          "{}: {} is {} but rope_scaling says {}, so transformers 4 and 5 would disagree. Make "
          "them equal.",
          config.origin(), key, outer, used);
    }
  }
}

std::vector<Difference> misread_by_transformers4(const HfConfig& config) {
  Json visible = text_config(config).json();
  if (visible.erase("rope_parameters") == 0) return {};
  return differences(architecture_from_hf({visible, config.origin()}),
                     architecture_from_hf(config));
}

}  // namespace tensorferry
