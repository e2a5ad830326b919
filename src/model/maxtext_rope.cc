#include "model/maxtext_rope.h"

#include <array>
#include <cmath>

#include "base/error.h"

namespace tensorferry {
namespace {

// Both sides spell these alike.
std::array<ModelKey, 3> yarn_keys() {
  return {"original_max_position_embeddings"_key, "beta_fast"_key, "beta_slow"_key};
}

}  // namespace

bool uses_llama_rope(const ModelSettings& settings) {
  return settings.text("model_name"_key).starts_with("llama3.1") ||
         settings.text("rope_type"_key).starts_with("llama3.1");
}

bool rotates_pairs(const ModelSettings& settings) {
  return uses_llama_rope(settings) ||
         (settings.text("rope_type"_key) == "yarn" && settings.flag("rope_interleave"_key));
}

Rope read_maxtext_rope(const ModelSettings& settings) {
  Rope rope{settings.number("rope_max_timescale"_key)};
  const std::string type = settings.text("rope_type"_key);
  if (!is_one_of(type, {"default", "llama3.1", "yarn"}))
    fail("rope_type={} must be default, llama3.1 or yarn.", type);
  if (uses_llama_rope(settings)) {
    if (!settings.flag("rope_use_scale"_key)) return rope;
    rope.type = "llama3";
    rope.scaling = {{"factor", 8},
                    {"low_freq_factor", 1},
                    {"high_freq_factor", 4},
                    {"original_max_position_embeddings", 8192}};
  } else if (type == "yarn") {
    const double factor = settings.number("rope_factor"_key);
    if (factor == 1) return rope;
    const bool scales = settings.flag("rope_attention_scaling"_key) && factor > 1;
    rope.type = "yarn";
    rope.scaling = {{"factor", factor},
                    {"attention_factor", scales ? 0.1 * std::log(factor) + 1 : 1},
                    {"truncate", settings.flag("rope_truncate"_key) ? 1 : 0}};
    for (const ModelKey key : yarn_keys()) rope.scaling[key.name()] = settings.number(key);
  } else if (const double factor = settings.number("rope_linear_scaling_factor"_key); factor != 1) {
    rope.type = "linear";
    rope.scaling = {{"factor", factor}};
  }
  return rope;
}

// MaxText takes whole numbers for most of these.
void write_maxtext_rope(const Rope& rope, const ModelSettings& base, SettingsWriter& out) {
  out.set("rope_max_timescale"_key, std::round(rope.base));
  if (uses_llama_rope(base)) {
    out.set("rope_use_scale"_key, rope.type == "llama3");
  } else if (rope.type == "llama3") {
    out.set("rope_type"_key, "llama3.1");
  } else if (rope.type == "yarn") {
    const auto& scaling = rope.scaling;
    out.set("rope_type"_key, "yarn");
    out.set("rope_interleave"_key, false);
    out.set("rope_factor"_key, std::round(scaling.at("factor")));
    out.set("rope_attention_scaling"_key, scaling.at("attention_factor") != 1);
    out.set("rope_truncate"_key, scaling.at("truncate") != 0);
    out.set("max_position_embeddings"_key,
            std::ceil(scaling.at("factor") * scaling.at("original_max_position_embeddings")));
    for (const ModelKey key : yarn_keys()) out.set(key, std::round(scaling.at(key.name())));
  } else {
    out.set("rope_linear_scaling_factor"_key,
            rope.type == "linear" ? rope.scaling.at("factor") : 1.0);
    if (base.text("rope_type"_key) == "yarn") out.set("rope_type"_key, "default");
  }
}

}  // namespace tensorferry
