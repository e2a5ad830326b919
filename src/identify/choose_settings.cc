#include "identify/choose_settings.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/error.h"
#include "model/family.h"
#include "model/folds.h"
#include "model/maxtext_rope.h"
#include "model/presets.h"
#include "model/unknown_rope_keys.h"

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
         plain.name(), plain.architecture.family->title, architecture.family->title);
  }
  Model model = model_like(architecture, base, given);
  if (architecture.global_layer().grouped() == nullptr ||
      model.form.rope_pairs == plain.form.rope_pairs)
    return model;
  // The weights must suit the name alone: in the wrong RoPE order they would load without a word.
  return model_from_settings(
      model.settings.with({{"rope_type", plain.settings.text("rope_type")}}));
}

std::string first_difference(const Architecture& in_config, const Architecture& other) {
  if (const std::vector<Difference> found = differences(in_config, other); !found.empty()) {
    return fmt::format("the {} is {} in config.json, but {}", found[0].label(), found[0].first,
                       found[0].second);
  }
  if (in_config.mtp_layers == other.mtp_layers) return "config.json's tensors are not those";
  return fmt::format("the number of MTP layers is {} in config.json, but {}", in_config.mtp_layers,
                     other.mtp_layers);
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
  const std::string what = first_difference(architecture, as_set.architecture);
  if (given.empty())
    fail("{} in MaxText's {}. This model cannot be imported as that one.", what, model.name());
  fail("{} with {}. Leave that setting out: sizes come from config.json.", what,
       format_overrides(given));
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
        cancels_yarn_gain(architecture.global_layer().rope, key, value)
            ? "That cancels YaRN's gain in the engines that read it, as "
              "rope_attention_scaling=false does in MaxText; transformers ignores it."
            : "MaxText does not use it, so an engine that does will compute otherwise."));
  }
}

// What the user's own name or settings change is their choice. The rest is refused.
void answer_for_lost_behaviour(const Architecture& wanted, const Model& model, bool is_named,
                               Notes& notes) {
  const Model nearest = is_named ? model : nearest_maxtext_model(wanted, {});
  const std::vector<Difference> unavoidable = lost_behaviour(wanted, nearest);
  const auto refuse_or_warn = [&](const std::string& text, bool is_unavoidable,
                                  const char* effect) {
    if (is_unavoidable && !is_named) {
      fail("{}, so it would compute other results. To convert anyway, pass --model {}.", text,
           model.name());
    }
    notes.warn(fmt::format("{}. {}", text, effect));
  };
  const bool needs_llama_rope =
      wanted.global_layer().rope.type == "llama3" && !model.form.rope_pairs;
  for (const Difference& lost : lost_behaviour(wanted, model)) {
    const std::string text =
        fmt::format("the {} is {} in config.json, but MaxText's {} will use {}", lost.label(),
                    lost.first, model.name(), lost.second);
    if (const std::string known = wanted.family->disagreement(lost.property); !known.empty()) {
      notes.warn(fmt::format("{}. {}", text, known));
      continue;
    }
    refuse_or_warn(text, has_property(unavoidable, lost.property),
                   needs_llama_rope && lost.property == Property::kRopeScaling
                       ? "To keep it, convert and train with rope_type=llama3.1."
                       : "Results will differ.");
  }
  for (const std::string& feature : model.architecture.unsupported) {
    refuse_or_warn(fmt::format("MaxText's {} will use {}, which config.json does not describe",
                               model.name(), feature),
                   !nearest.architecture.unsupported.empty(), "Results will differ.");
  }
}

}  // namespace

std::vector<Difference> lost_behaviour(const Architecture& wanted, const Model& model) {
  Architecture got = model.architecture;
  got.vocab = wanted.vocab;
  // A scale that is folded into the queries can be any.
  if (folds_query_scale(model)) take_query_scalar(wanted, got);
  return differences(wanted, got);
}

void take_query_scalar(const Architecture& from, Architecture& to) {
  for (LayerSpec& layer : to.layers) layer.query_scalar = from.global_layer().query_scalar;
}

Model nearest_maxtext_model(const Architecture& architecture, const ModelRequest& request) {
  std::optional<Model> best;
  std::pair<size_t, size_t> best_cost;
  for (const Preset& preset : presets()) {
    const Settings base = preset.settings(request.file);
    if (&family_of(base) != architecture.family) continue;
    // A preset that brings a mesh of its own is for those who name it.
    if (base.flag("override_logical_axis_rules")) continue;
    // Only a model that needs Llama 3.1's scaling gets the RoPE order that comes with it.
    const bool has_choice = architecture.family->maxtext.has_both_rope_orders;
    if (has_choice && uses_llama_rope(base) && architecture.global_layer().rope.type != "llama3")
      continue;
    Model model = model_like(architecture, base, request.model_settings());
    const std::pair cost(
        lost_behaviour(architecture, model).size() + model.architecture.unsupported.size(),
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
  if (const int64_t per_block = family.maxtext.scan.layers_per_block;
      architecture.depth() % per_block != 0) {
    fail(
        "config.json has num_hidden_layers {}, but MaxText builds {} in groups of {} layers. This "
        "model cannot be imported.",
        architecture.depth(), family.title, per_block);
  }
  const bool named = !request.name().empty();
  const Overrides given = request.model_settings();
  if (named) cut_vocabulary_as_preset(architecture, request, notes);
  Model model =
      named ? named_preset(architecture, request) : nearest_maxtext_model(architecture, request);
  require_same_tensors(architecture, model, given);
  if (named) check_named_size(architecture, model, given, notes);
  if (!named && uses_llama_rope(model.settings) && architecture.latent() == nullptr &&
      !family.hf.rope_pairs) {
    notes.say(
        "the weights are in Llama 3.1's RoPE order. Under another model_name, llama3.3-70b too, "
        "add rope_type=llama3.1.");
  }

  warn_of_unknown_rope_keys(architecture, notes);

  answer_for_lost_behaviour(architecture, model, named, notes);
  model.architecture = architecture;
  return model;
}

}  // namespace tensorferry
