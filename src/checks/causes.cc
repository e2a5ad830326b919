#include "checks/causes.h"

#include <algorithm>

#include "base/error.h"
#include "models/blocks.h"
#include "models/family.h"
#include "models/observe.h"

namespace tensorferry {
namespace {

Finding wrong_model(const std::string& expected, const std::string& message,
                    const std::string& fix) {
  return {Severity::kError, "wrong-model",
          fmt::format("the checkpoint is not {}: {}", expected, message), fix};
}

void note_changes(const Settings& stated, const Overrides& fitting, std::vector<Finding>& causes) {
  for (const auto& [key, value] : fitting) {
    if (stated.equals(key, value)) continue;
    const char* other_way = is_one_of(key, layout_keys())
                                ? "rewrite the checkpoint with `tensorferry convert --to maxtext`"
                                : "use the checkpoint that these settings were meant for";
    causes.push_back(wrong_setting(key, stated.text(key), value,
                                   fmt::format("Set {}={}, or {}.", key, value, other_way)));
  }
}

size_t count_of_mismatches(const WeightTree& tree, const Settings& settings) {
  return mismatches_of(tree, model_in(tree, settings)).count();
}

// Settings that add or remove tensors. One is blamed only if changing it leaves nothing amiss.
Overrides fit_switches(const WeightTree& tree, const Settings& settings) {
  const size_t amiss = count_of_mismatches(tree, settings);
  if (amiss == 0) return {};
  Overrides extras = observe_extras(tree);
  std::erase_if(extras,
                [&](const auto& entry) { return settings.equals(entry.first, entry.second); });
  std::vector<Overrides> trials = {extras};
  const bool gated = settings.list("mlp_activations").size() > 1;
  trials.push_back({{"mlp_activations", gated ? "[gelu]" : "[silu,linear]"}});
  for (const char* key :
       {"attention_bias", "use_qk_norm", "use_post_attn_norm", "use_post_ffw_norm", "mlp_bias"}) {
    if (amiss > 1) trials.push_back({{key, format_setting(!settings.flag(key))}});
  }
  if (model_from_settings(settings).pipeline) {
    Overrides plain = {{"ici_pipeline_parallelism", "1"}, {"dcn_pipeline_parallelism", "1"}};
    trials.push_back(plain);
  }
  for (const auto& [name, tensor] : tree.tensors) {
    if (!contains(name, "pipeline_module") || !name.ends_with("norm.scale") ||
        tensor.shape.size() < 2)
      continue;
    const int64_t stages = tensor.shape[tensor.shape.size() - 2];
    const int64_t layers = element_count(tensor.shape) / std::max<int64_t>(tensor.shape.back(), 1);
    const Architecture a = model_from_settings(settings).architecture;
    if (stages > 1 && layers == a.layers - (a.experts ? a.experts->dense_layers : 0)) {
      trials.push_back({{"ici_pipeline_parallelism", format_setting(stages)}});
    }
    break;
  }
  for (const Overrides& trial : trials) {
    if (count_of_mismatches(tree, settings.with(trial)) == 0) return trial;
  }
  return {};
}

}  // namespace

Finding wrong_setting(const std::string& key, const std::string& stated, const std::string& fitting,
                      const std::string& fix) {
  Finding finding{Severity::kError, "wrong-setting",
                  fmt::format("{} is {}, but the checkpoint fits {}={}", key, stated, key, fitting),
                  fix};
  finding.facts = {{"setting", key}, {"stated", stated}, {"fits", fitting}};
  return finding;
}

Mismatches mismatches_of(const WeightTree& tree, const Model& model) {
  Mismatches found = find_mismatches(expected_in(tree, weights_of(model)), tree);
  // transformers' optional biases, which no blueprint has.
  const Strings& unsupported = model.architecture.unsupported;
  if (tree.side == Side::kHf &&
      std::any_of(unsupported.begin(), unsupported.end(),
                  [](const std::string& feature) { return contains(feature, "bias"); }) &&
      std::erase_if(found.extra, [](const std::string& name) { return name.ends_with(".bias"); }) ==
          0) {
    found.missing.emplace_back("the biases that config.json asks for");
  }
  return found;
}

void fit_named_model(const Architecture& actual, const Settings& named,
                     std::vector<Finding>& causes) {
  const Model expected = model_from_settings(named);
  const std::string name = expected.name();
  if (expected.architecture.family != actual.family) {
    return causes.push_back(wrong_model(
        name, fmt::format("config.json describes a {} model", actual.family->names().title),
        "Correct the model's name."));
  }
  Overrides sizes = settings_for(actual, named);
  std::erase_if(sizes, [&](const auto& entry) {
    const bool is_size =
        is_one_of(entry.first, size_keys()) || entry.first == "logits_via_embedding";
    return !is_size || named.equals(entry.first, entry.second);
  });
  // MaxText may pad the vocabulary.
  const int64_t rows = expected.form.vocab_rows;
  if ((rows >= actual.vocab && rows - actual.vocab < 1024) ||
      find_preset(name).cuts_vocabulary(rows, actual.vocab))
    sizes.erase("vocab_size");
  if (sizes.size() < 3) return note_changes(named, sizes, causes);
  causes.push_back(wrong_model(name, "config.json has " + format_overrides(sizes),
                               "Correct the model's name, or add those settings."));
}

Settings fit_settings(const WeightTree& tree, const Settings& expected,
                      std::vector<Finding>& causes) {
  const Overrides layout = observe_layout(tree);
  note_changes(expected, layout, causes);
  Settings laid_out = expected.with(layout);
  if (fits(tree, laid_out)) return laid_out;

  Overrides changes = observe_sizes(tree, laid_out);
  changes["logits_via_embedding"] = format_setting(tree.find(kMaxTextHead) == nullptr);
  std::erase_if(changes,
                [&](const auto& entry) { return laid_out.equals(entry.first, entry.second); });
  const std::string name = expected.text("model_name");
  // A fault in a tower must not make the rest pass for the plain text model.
  const bool is_tower_amiss = changes.empty() && !tree.vision.empty();
  if (const auto others = fitting_presets(tree, {}); !others.empty() && !is_tower_amiss) {
    const Strings names = names_of(others);
    const bool same_family = fits(tree, laid_out.with(changes));
    const std::string detail = same_family ? fmt::format(" ({})", format_overrides(changes)) : "";
    if (!is_one_of(name, names)) {
      causes.push_back(wrong_model(
          name, fmt::format("it has the shapes of {}{}", join(names, " or "), detail),
          fmt::format("Set model_name={}, or use a checkpoint of {}.", names[0], name)));
      return same_family ? laid_out.with(changes) : others[0]->settings().with(layout);
    }
  }
  changes.merge(fit_switches(tree, laid_out.with(changes)));
  if (const size_t left = count_of_mismatches(tree, laid_out.with(changes)); left > 1) {
    Settings closest = closest_settings(tree);
    if (closest.text("decoder_block") != expected.text("decoder_block") && fits(tree, closest)) {
      const std::string& family = family_of(closest).names().title;
      causes.push_back(
          wrong_model(name, fmt::format("it has the tensors of a {} model", family),
                      "Correct model_name; `tensorferry inspect` describes the checkpoint."));
      return closest;
    }
  }
  const size_t before = causes.size();
  note_changes(laid_out, changes, causes);
  for (size_t i = before; i < causes.size(); ++i) {
    if (std::get<std::string>(causes[i].facts["setting"]) != "logits_via_embedding") continue;
    causes[i].tensor = tree.stored_name(kMaxTextHead);
    causes[i].message += fmt::format(": {} is {}", causes[i].tensor,
                                     tree.find(kMaxTextHead) == nullptr ? "missing" : "extra");
    const bool scales = model_from_settings(laid_out).architecture.family->scales_embedding();
    changes["normalize_embedding_logits"] = format_setting(scales);
  }
  return laid_out.with(changes);
}

}  // namespace tensorferry
