#include "identify/choose_settings.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/error.h"
#include "model/family.h"
#include "model/hf_rope.h"
#include "model/presets.h"

namespace tensorferry {
namespace {

Model model_like(const Architecture& architecture, const Settings& base, const Overrides& given) {
  return model_from_settings(base.with(settings_for(architecture, base.with(given))).with(given));
}

Model named_preset(const Architecture& architecture, const ModelRequest& request) {
  const Overrides given = request.model_settings();
  const Settings base = find_preset(request.name()).settings(request.file);
  const Model plain = model_from_settings(base.with(given));
  if (plain.architecture.family != architecture.family) {
    fail("{} is a {} model, but config.json describes a {} one. Correct the name, or leave it out.",
         plain.name(), plain.architecture.family->names().title,
         architecture.family->names().title);
  }
  Model model = model_like(architecture, base, given);
  if (architecture.latent || model.form.rope_pairs == plain.form.rope_pairs) return model;
  // The weights must suit the name alone: in the wrong rotary order they would load without a word.
  return model_from_settings(
      model.settings.with({{"rope_type", plain.settings.text("rope_type")}}));
}

void require_same_tensors(const Architecture& architecture, const Model& model,
                          const Overrides& given) {
  Model as_set = model;
  as_set.architecture.vocab = architecture.vocab;
  Model as_stored = model;
  as_stored.architecture = architecture;
  if (model.form.vocab_rows < architecture.vocab) {
    fail(
        "vocab_size={} would cut off tokens: config.json has {}. Leave the setting out, or raise "
        "it.",
        model.form.vocab_rows, architecture.vocab);
  }
  if (blueprint_of(weights_of(as_set), Side::kMaxText) ==
      blueprint_of(weights_of(as_stored), Side::kMaxText)) {
    return;
  }
  std::vector<Difference> found = differences(architecture, as_set.architecture);
  found.push_back({"number of prediction layers", std::to_string(architecture.mtp_layers),
                   std::to_string(as_set.architecture.mtp_layers)});
  const Difference& first = found.front();
  fail(
      "the {} is {} in config.json, but {} with {}. Leave that setting out: sizes come from "
      "config.json.",
      first.property, first.first, first.second, format_overrides(given));
}

// The weights should load under the name alone, as those of MaxText's own converter do.
void cut_vocabulary_as_preset(Architecture& architecture, const ModelRequest& request,
                              Notes& notes) {
  const Preset& preset = find_preset(request.name());
  const int64_t rows = preset.settings().with(request.model_settings()).positive("vocab_size");
  if (!preset.cuts_vocabulary(rows, architecture.vocab)) return;
  notes.warn(
      fmt::format("{} has {} tokens, so the last {} rows, which text never uses, are left out. "
                  "vocab_size={} keeps them.",
                  preset.name, rows, architecture.vocab - rows, architecture.vocab));
  architecture.vocab = rows;
}

Overrides sizes_unlike_preset(const Model& model) {
  Overrides sizes = differences_from_preset(model.settings);
  std::erase_if(sizes, [](const auto& entry) { return !is_one_of(entry.first, size_keys()); });
  return sizes;
}

void check_named_size(const Architecture& architecture, const Model& model, const Overrides& given,
                      Notes& notes) {
  Overrides unstated = sizes_unlike_preset(model);
  std::erase_if(unstated, [&](const auto& entry) { return given.contains(entry.first); });
  if (unstated.empty()) return;
  if (const Model nearest = nearest_maxtext_model(architecture, {});
      sizes_unlike_preset(nearest).empty()) {
    fail("config.json does not have the sizes of {}, but those of {}. Correct the model's name.",
         model.name(), nearest.name());
  }
  notes.warn(fmt::format("config.json is not the size of {}, so MaxText needs {}.", model.name(),
                         format_overrides(unstated)));
}

bool cancels_yarn_gain(const Rope& rope, const std::string& key, const std::string& value) {
  if (key != "attn_factor" || rope.type != "yarn") return false;
  return std::abs(std::strtod(value.c_str(), nullptr) * rope.scaling.at("attention_factor") - 1) <
         1e-3;
}

void warn_of_unknown_rope_keys(const Architecture& architecture, Notes& notes) {
  for (const auto& [key, value] : architecture.unknown_rope_keys) {
    if (is_mrope_key(key)) continue;
    notes.warn(fmt::format(
        "config.json's RoPE settings have {}: {}. {} It is kept for the export.", key, value,
        cancels_yarn_gain(architecture.rope, key, value)
            ? "That cancels YaRN's gain in the engines that read it, as "
              "rope_attention_scaling=false does in MaxText; transformers ignores it."
            : "MaxText does not use it, so an engine that does will compute otherwise."));
  }
}

}  // namespace

std::vector<Difference> lost_behaviour(const Architecture& wanted, const Model& model) {
  Architecture got = model.architecture;
  got.vocab = wanted.vocab;
  // A scale that is folded into the queries can be any.
  if (folds_query_scale(model)) got.query_scalar = wanted.query_scalar;
  std::vector<Difference> lost = differences(wanted, got);
  for (const std::string& feature : got.unsupported)
    lost.push_back({"model", "described otherwise", feature});
  return lost;
}

std::string version_disagreement(const Model& model) {
  const std::optional<Experts>& experts = model.architecture.experts;
  if (!model.name().starts_with("kimi") || model.variant.router_bias_is_state || !experts ||
      experts->routing.bias != RouterBias::kChoice) {
    return "";
  }
  return fmt::format(
      "under model_name={}, MaxText as of commit e591f30 lets the router's bias weigh the experts, "
      "and transformers does not",
      model.name());
}

Model nearest_maxtext_model(const Architecture& architecture, const ModelRequest& request) {
  std::optional<Model> best;
  std::pair<size_t, size_t> best_cost;
  for (const Preset& preset : presets()) {
    const Settings base = preset.settings(request.file);
    if (&family_of(base) != architecture.family) continue;
    // A preset that brings a mesh of its own is for those who name it.
    if (base.flag("override_logical_axis_rules")) continue;
    // Only a model that needs Llama 3.1's scaling gets the rotary order that comes with it.
    if (preset.name.starts_with("llama3.1") && architecture.rope.type != "llama3") continue;
    Model model = model_like(architecture, base, request.model_settings());
    const std::pair cost(lost_behaviour(architecture, model).size(),
                         differences_from_preset(model.settings).size());
    if (!best || cost < best_cost) {
      best = std::move(model);
      best_cost = cost;
    }
  }
  return *best;
}

Model choose_maxtext_model(Architecture architecture, const ModelRequest& request, Notes& notes) {
  const Family& family = *architecture.family;
  if (architecture.layers % family.layers_per_block() != 0) {
    fail(
        "config.json has num_hidden_layers {}, but MaxText builds {} in groups of {} layers. This "
        "model cannot be imported.",
        architecture.layers, family.names().title, family.layers_per_block());
  }
  const bool named = !request.name().empty();
  const Overrides given = request.model_settings();
  if (named) cut_vocabulary_as_preset(architecture, request, notes);
  Model model =
      named ? named_preset(architecture, request) : nearest_maxtext_model(architecture, request);
  require_same_tensors(architecture, model, given);
  if (named) check_named_size(architecture, model, given, notes);
  if (!named && model.form.rope_pairs && !architecture.latent) {
    notes.say(
        "the weights are in Llama 3.1's rotary order. Under another model_name, llama3.3-70b too, "
        "add rope_type=llama3.1.");
  }

  warn_of_unknown_rope_keys(architecture, notes);

  // What the user's own settings change is their choice.
  const std::vector<Difference> unavoidable =
      named ? std::vector<Difference>{}
            : lost_behaviour(architecture, nearest_maxtext_model(architecture, {}));
  for (const Difference& lost : lost_behaviour(architecture, model)) {
    const std::string text =
        fmt::format("the {} is {} in config.json, but MaxText's {} will use {}", lost.property,
                    lost.first, model.name(), lost.second);
    const bool is_unavoidable =
        std::any_of(unavoidable.begin(), unavoidable.end(),
                    [&](const Difference& d) { return d.property == lost.property; });
    if (const std::string known = family.disagreement(lost.property); !known.empty()) {
      notes.warn(fmt::format("{}. {}", text, known));
    } else if (is_unavoidable) {
      fail("{}, so it would compute other results. To convert anyway, pass --model {}.", text,
           model.name());
    } else if (architecture.rope.type == "llama3" && !model.form.rope_pairs &&
               contains(lost.property, "scaling")) {
      notes.warn(text + ". To keep it, convert and train with rope_type=llama3.1.");
    } else {
      notes.warn(text + ". Results will differ.");
    }
  }
  model.architecture = architecture;
  return model;
}

}  // namespace tensorferry
