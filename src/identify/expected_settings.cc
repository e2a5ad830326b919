#include "identify/expected_settings.h"

#include "base/error.h"
#include "identify/choose_settings.h"
#include "identify/exact_tensors.h"
#include "identify/fit_settings.h"
#include "identify/observe.h"
#include "identify/original.h"
#include "model/family.h"
#include "model/maxtext_rope.h"

namespace tensorferry {
namespace {

bool needs_behaviour(Purpose purpose) {
  return purpose == Purpose::kExport || purpose == Purpose::kRun;
}

// What would differ between the exports of two models with equal shapes.
Strings behaviour_differences(const Settings& first, const Settings& second) {
  const Model a = model_from_settings(first);
  const Model b = model_from_settings(second);
  Strings properties;
  if (a.architecture.family != b.architecture.family) properties.emplace_back("family");
  if (a.form.rope_pairs != b.form.rope_pairs) properties.emplace_back("RoPE order");
  for (const Difference& difference : differences(a.architecture, b.architecture)) {
    properties.emplace_back(difference.label());
  }
  return properties;
}

// The first difference among presets that all fit the tree.
Strings sibling_differences(const std::vector<const Preset*>& fitting, const Overrides& given) {
  for (const Preset* preset : fitting) {
    Strings properties =
        behaviour_differences(fitting[0]->settings().with(given), preset->settings().with(given));
    if (!properties.empty()) return properties;
  }
  return {};
}

[[noreturn]] void ask_for_model(const WeightTree& tree, const std::vector<const Preset*>& fitting,
                                const Overrides& given) {
  const std::string path = tree.checkpoint.path;
  const char* remedy =
      "Give the model that it was trained from with --base, or the run's event file or config.yml "
      "with --run-config. Or else give the run's own --model";
  if (!fitting.empty()) {
    fail("{} has the shapes of {}, which differ in {}. {} and key=value settings.", path,
         join(names_of(fitting), ", "), join(sibling_differences(fitting, given), ", "), remedy);
  }
  const Settings closest = closest_settings(tree).with(observe_layout(tree));
  require_exact_tensors({tree, model_in(tree, closest), false});
  Overrides sizes = {{"logits_via_embedding", closest.text("logits_via_embedding")}};
  for (const std::string& key : size_keys()) sizes[key] = closest.text(key);
  fail(
      "{} has the sizes of no MaxText preset, and no saved settings were found. {} (one of {}) and "
      "all of its key=value settings.",
      path, remedy, join(names_of(fitting_presets(tree, sizes)), ", "));
}

// A user's .yml lies under the preset, as in MaxText.
Overrides effective_in_file(const ModelRequest& request, const Preset& preset) {
  Overrides effective = ModelRequest{request.file}.model_settings();
  std::erase_if(effective, [&](const auto& entry) {
    return preset.overrides.contains(entry.first) || Settings().equals(entry.first, entry.second);
  });
  return effective;
}

TracedSettings from_preset(const std::string& name, const ModelRequest& request, Origin origin) {
  TracedSettings traced(settings_of({{"model_name", name}}, request.file), origin);
  traced.lay(effective_in_file(request, find_preset(name)), Origin::kArgument);
  return traced;
}

// config.json cannot say how far MaxText padded the vocabulary.
void take_rows_from(const WeightTree& tree, TracedSettings& traced) {
  const Tensor* embedding = tree.embedding();
  if (embedding != nullptr && !embedding->shape.empty())
    traced.lay({{"vocab_size", format_setting(embedding->shape[0])}}, Origin::kShapes);
}

TracedSettings from_lineage(const ModelSource& source) {
  const Lineage& lineage = source.lineage;
  const RunSettings* run = lineage.last_run();
  const Record* record = lineage.original ? &lineage.original->record : nullptr;
  const std::string name =
      find_preset(run != nullptr ? run->text("model_name") : record->settings.at("model_name"))
          .name;
  // A record holds only what differs from its preset, and so vouches for the rest too.
  const bool uses_record = record != nullptr && record->settings.at("model_name") == name;
  const Origin origin = uses_record ? lineage.original->origin : Origin::kPreset;
  TracedSettings traced = from_preset(name, source.request, origin);
  if (uses_record) {
    traced.lay(record->settings, origin);
    for (const std::string& key : record->assumed) {
      if (Settings::is_read(key) && traced.origin_of(key) == origin)
        traced.lay({{key, traced.values().spelling(key)}}, Origin::kPreset);
    }
  }
  if (run != nullptr) {
    Overrides saved = model_settings_of(*run);
    saved["model_name"] = name;
    traced.lay(saved, lineage.run ? Origin::kRun : Origin::kBase);
  }
  if (traced.origin_of("vocab_size") == Origin::kBase) take_rows_from(source.tree, traced);
  return traced;
}

// --model names a preset, and does not undo what is saved. It is taken only where it changes
// nothing that the model computes.
void settle_name(const ModelSource& source, Purpose purpose, ExpectedSettings& expected,
                 Notes& notes) {
  const ModelRequest& request = source.request;
  const Settings& saved = expected.traced.values();
  const std::string own = saved.text("model_name");
  if (request.name().empty()) return;
  const Preset& named = find_preset(request.name());
  const bool is_trained = source.lineage.last_run() != nullptr;
  if (named.name == own || (is_trained && named.name == "default")) return;
  const std::string was = fmt::format("{} was {} as {}", source.tree.checkpoint.path.string(),
                                      is_trained ? "trained" : "imported", own);
  std::string problem;
  if (&family_of(named.settings()) != &family_of(saved)) {
    problem = fmt::format("{}, which is not of the family of {}", was, named.name);
  } else if (is_trained) {
    const Strings fitting = names_of(fitting_presets(source.tree, {}));
    if (!fitting.empty() && !is_one_of(named.name, fitting))
      problem = fmt::format("{}, and does not have the shapes of {}", was, named.name);
  }
  if (!problem.empty()) {
    if (purpose != Purpose::kCheck) fail("{}. Leave the model's name out.", problem);
    expected.discrepancies.push_back(
        wrong_model(named.name, problem, "Leave the model's name out."));
    return;
  }
  notes.warn(fmt::format("{}. Its {} settings are used, not those of {}.", was,
                         is_trained ? "saved" : "recorded", named.name));
  if (is_trained && behaviour_differences(saved, saved.with({{"model_name", named.name}})).empty())
    expected.traced.lay({{"model_name", named.name}}, Origin::kArgument);
}

void warn_of_overrides(const ModelSource& source, ExpectedSettings& expected, Notes& notes) {
  const TracedSettings& saved = expected.traced;
  const Settings& values = saved.values();
  const auto differs = [&](const auto& entry) {
    return saved.origin_of(entry.first) == Origin::kRun &&
           !values.equals(entry.first, entry.second);
  };
  for (const auto& entry : source.request.model_settings()) {
    // A run logs the default of this setting, which is then not its context length.
    const bool is_unset = entry.first == kContextKey && values.text("rope_type") != "yarn" &&
                          Settings().equals(kContextKey, values.spelling(kContextKey));
    if (is_unset || !differs(entry)) continue;
    const std::string text = fmt::format("the run had {0}={1}, but the argument {0}={2} is used",
                                         entry.first, values.text(entry.first), entry.second);
    const char* fix = "Leave the argument out for the model as it was trained.";
    notes.warn(fmt::format("{}. {}", text, fix));
    expected.discrepancies.push_back({Discrepancy::Kind::kOverriddenSetting, text, fix});
  }
  for (const auto& entry :
       effective_in_file(source.request, find_preset(values.text("model_name")))) {
    if (!differs(entry) || source.request.overrides.contains(entry.first)) continue;
    notes.warn(fmt::format(
        "the .yml file has {0}={2}, but the run's own {0}={1} is used. To change it, pass {0}={2}.",
        entry.first, values.text(entry.first), entry.second));
  }
}

// An import has not been run yet, so settings that are given for it are what MaxText will get, and
// a check holds the checkpoint to them.
bool checks_arguments_alone(const ModelSource& source, Purpose purpose) {
  const ModelRequest& request = source.request;
  const std::optional<Original>& original = source.lineage.original;
  if (purpose != Purpose::kCheck || request.name().empty() ||
      source.lineage.last_run() != nullptr || original->origin != Origin::kRecord) {
    return false;
  }
  return request.is_complete || !request.file.empty() || !request.model_settings().empty() ||
         find_preset(request.name()).name != original->record.settings.at("model_name");
}

void expect_saved(const ModelSource& source, Purpose purpose, ExpectedSettings& expected,
                  Notes& notes) {
  const ModelRequest& request = source.request;
  expected.is_saved = true;
  expected.traced = from_lineage(source);
  settle_name(source, purpose, expected, notes);
  warn_of_overrides(source, expected, notes);
  const Settings saved = expected.traced.values();
  if (request.is_complete) {
    const Settings preset = settings_of({{"model_name", saved.text("model_name")}}, request.file);
    for (const std::string& key : size_keys())
      expected.traced.lay({{key, preset.spelling(key)}}, Origin::kPreset);
  }
  const std::string path = source.tree.checkpoint.path;
  if (!source.lineage.run && !source.adapter &&
      expected.traced.origin_of("model_name") == Origin::kBase) {
    notes.say(
        fmt::format("{} has no saved settings, so those of its base are used. If its run changed "
                    "any, pass them as key=value.",
                    path));
  }
  if (expected.traced.origin_of("model_name") != Origin::kRecord) return;
  if (purpose != Purpose::kCheck &&
      rotates_pairs(saved.with(request.model_settings())) != rotates_pairs(saved)) {
    fail(
        "{} was imported as {}, and rope_type would now change its RoPE order. Leave that "
        "setting out.",
        path, saved.text("model_name"));
  }
  Overrides needed = differences_from_preset(saved);
  needed.erase("model_name");
  if (!request.name().empty() && !needed.empty()) {
    expected.discrepancies.push_back(
        {Discrepancy::Kind::kUnstatedSetting,
         fmt::format("the checkpoint was imported with settings that {} does not have",
                     request.name()),
         fmt::format("Give MaxText override_model_config=true {}.", format_overrides(needed))});
  }
}

TracedSettings borrowed_from(const KnownModel& reference, const ModelSource& source) {
  if (reference.tree.side == Side::kMaxText) return {reference.model.settings, Origin::kReference};
  const Architecture& architecture = reference.model.architecture;
  TracedSettings traced(nearest_maxtext_model(architecture, source.request).settings,
                        Origin::kReference);
  const Tensor* embedding = source.tree.embedding();
  if (embedding != nullptr && !embedding->shape.empty() &&
      embedding->shape[0] >= architecture.vocab)
    take_rows_from(source.tree, traced);
  return traced;
}

void expect_from_shapes(const ModelSource& source, Purpose purpose, const KnownModel* reference,
                        ExpectedSettings& expected, Notes& notes) {
  const WeightTree& tree = source.tree;
  if (has_only_lora_factors(tree)) {
    fail(
        "{} holds only LoRA factors, which do not say what model they adapt. Pass --base or "
        "--model.",
        tree.checkpoint.path.string());
  }
  const Overrides given = source.request.model_settings();
  const std::vector<const Preset*> fitting = fitting_presets(tree, given);
  if (!fitting.empty() && sibling_differences(fitting, given).empty()) {
    expected.traced = from_preset(fitting[0]->name, source.request, Origin::kPreset);
    expected.traced.lay({{"model_name", fitting[0]->name}}, Origin::kShapes);
    if (purpose == Purpose::kCheck) return;
    const char* choice = " Taking the first; --model or --tokenizer gives another's stop ids.";
    notes.say(fmt::format("the shapes are those of {}.{}", join(names_of(fitting), " and "),
                          fitting.size() == 1 ? "" : choice));
  } else if (needs_behaviour(purpose)) {
    ask_for_model(tree, fitting, given);
  } else if (reference != nullptr) {
    expected.basis = Basis::kBorrowed;
    expected.traced = borrowed_from(*reference, source);
  } else {
    expected.basis = Basis::kShapes;
    expected.traced = {fitting.empty() ? closest_settings(tree) : fitting[0]->settings(),
                       Origin::kPreset};
  }
}

}  // namespace

ExpectedSettings expected_settings(const ModelSource& source, Purpose purpose, Notes& notes,
                                   const KnownModel* reference) {
  const ModelRequest& request = source.request;
  if (const std::string& objection = source.lineage.objection; !objection.empty()) {
    if (needs_behaviour(purpose)) fail("{}", objection);
    notes.warn(objection);
  }
  ExpectedSettings expected;
  if (source.lineage.has_settings() && !checks_arguments_alone(source, purpose)) {
    expect_saved(source, purpose, expected, notes);
  } else if (!request.name().empty()) {
    // Beside a record, the preset is the user's word for what MaxText will get, and no guess.
    const std::optional<Original>& original = source.lineage.original;
    const bool is_guess = !original || !original->record.assumed.empty();
    expected.traced =
        from_preset(request.name(), request, is_guess ? Origin::kPreset : Origin::kArgument);
    expected.traced.lay({{"model_name", find_preset(request.name()).name}}, Origin::kArgument);
  } else {
    expect_from_shapes(source, purpose, reference, expected, notes);
  }
  expected.traced.lay(request.model_settings(), Origin::kArgument);
  return expected;
}

}  // namespace tensorferry
