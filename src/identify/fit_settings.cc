#include "identify/fit_settings.h"

#include <algorithm>

#include "base/error.h"
#include "identify/observe.h"
#include "lora/adapter.h"
#include "model/blocks/embedding.h"
#include "model/family.h"

namespace tensorferry {
namespace {

Mismatches mismatches_with(const WeightTree& tree, const Settings& settings) {
  return find_mismatches(expected_in(tree, weights_of(model_in(tree, settings))), tree);
}

void note_changes(const Settings& stated, const Overrides& fitting,
                  std::vector<Discrepancy>& found) {
  for (const auto& [key, value] : fitting) {
    if (stated.equals(key, value)) continue;
    const char* other_way = is_one_of(key, layout_keys())
                                ? "rewrite the checkpoint with `tensorferry convert --to maxtext`"
                                : "use the checkpoint that these settings were meant for";
    found.push_back(setting_discrepancy(key, stated.text(key), value,
                                        fmt::format("Set {}={}, or {}.", key, value, other_way)));
  }
}

size_t count_of_mismatches(const WeightTree& tree, const Settings& settings) {
  return mismatches_with(tree, settings).count();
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
  for (const ModelKey key : family_of(settings).maxtext.switch_keys) {
    // A tower that is not expected is never amiss, so that would hide a fault in it.
    if (key.name() == std::string("use_audio") && !tree.vision.empty()) continue;
    trials.push_back({{key.name(), format_setting(!settings.flag(key.name()))}});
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
    if (stages > 1 && layers == blocks_for_pipeline(a)) {
      trials.push_back({{"ici_pipeline_parallelism", format_setting(stages)}});
    }
    break;
  }
  for (const Overrides& trial : trials) {
    if (count_of_mismatches(tree, settings.with(trial)) == 0) return trial;
  }
  return {};
}

// An adapter shows only the sizes of the kernels that it adapts. One misshapen factor is a fault of
// its own, and no evidence against the settings.
std::string contradiction_of_factors(const WeightTree& tree, const Settings& settings) {
  const Settings adapted = settings.with(layout_of_factors(tree))
                               .with(observe_extras(tree))
                               .with({{"lora.lora_module_path", ".*"}});
  const Mismatches found = mismatches_with(tree, adapted);
  if (found.misshapen.size() + found.extra.size() < 2) return "";
  return fmt::format("the model that they describe has no place for {}",
                     tree.stored_name(found.extra.empty() ? found.misshapen[0] : found.extra[0]));
}

}  // namespace

Discrepancy wrong_model(const std::string& expected, const std::string& message,
                        const std::string& fix) {
  return {Discrepancy::Kind::kWrongModel,
          fmt::format("the checkpoint is not {}: {}", expected, message), fix};
}

Discrepancy setting_discrepancy(const std::string& key, const std::string& stated,
                                const std::string& fitting, const std::string& fix) {
  return {Discrepancy::Kind::kWrongSetting,
          fmt::format("{} is {}, but the checkpoint fits {}={}", key, stated, key, fitting),
          fix,
          key,
          stated,
          fitting};
}

void fit_named_model(const Architecture& actual, const Settings& named,
                     std::vector<Discrepancy>& found) {
  const Model expected = model_from_settings(named);
  const std::string name = expected.name();
  if (expected.architecture.family != actual.family) {
    return found.push_back(
        wrong_model(name, fmt::format("config.json describes a {} model", actual.family->title),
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
  if (sizes.size() < 3) return note_changes(named, sizes, found);
  found.push_back(wrong_model(name, "config.json has " + format_overrides(sizes),
                              "Correct the model's name, or add those settings."));
}

Settings fit_settings(const WeightTree& tree, const Settings& expected,
                      std::vector<Discrepancy>& found) {
  const Overrides layout = observe_layout(tree);
  note_changes(expected, layout, found);
  Settings laid_out = expected.with(layout);
  if (fits(tree, laid_out)) return laid_out;

  Overrides changes = observe_sizes(tree, laid_out);
  const char* head = family_of(laid_out).maxtext.outer.head;
  if (head != nullptr) changes["logits_via_embedding"] = format_setting(tree.head() == nullptr);
  if (model_from_settings(laid_out).architecture.vision) changes.merge(observe_tower(tree));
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
      found.push_back(wrong_model(
          name, fmt::format("it has the shapes of {}{}", join(names, " or "), detail),
          fmt::format("Set model_name={}, or use a checkpoint of {}.", names[0], name)));
      return same_family ? laid_out.with(changes) : others[0]->settings().with(layout);
    }
  }
  changes.merge(fit_switches(tree, laid_out.with(changes)));
  if (const size_t left = count_of_mismatches(tree, laid_out.with(changes)); left > 1) {
    Settings closest = closest_settings(tree);
    if (closest.text("decoder_block") != expected.text("decoder_block") && fits(tree, closest)) {
      const std::string& family = family_of(closest).title;
      found.push_back(
          wrong_model(name, fmt::format("it has the tensors of a {} model", family),
                      "Correct model_name; `tensorferry inspect` describes the checkpoint."));
      return closest;
    }
  }
  const size_t before = found.size();
  note_changes(laid_out, changes, found);
  for (size_t i = before; i < found.size(); ++i) {
    if (found[i].key != "logits_via_embedding") continue;
    found[i].tensor = tree.stored_name(head);
    found[i].message +=
        fmt::format(": {} is {}", found[i].tensor, tree.head() == nullptr ? "missing" : "extra");
    const bool scales = model_from_settings(laid_out).architecture.family->scales_embedding();
    changes["normalize_embedding_logits"] = format_setting(scales);
    if (tree.head() == nullptr &&
        !laid_out.equals("normalize_embedding_logits", format_setting(scales))) {
      found[i].fix =
          fmt::format("Set {}, or use the checkpoint that these settings were meant for.",
                      format_overrides(tying_settings(laid_out)));
    }
  }
  return laid_out.with(changes);
}

Overrides adopted_sizes(const WeightTree& tree, const TracedSettings& traced, Notes& notes) {
  Overrides sizes = observe_sizes(tree, traced.values());
  const std::string name = traced.values().text("model_name");
  std::erase_if(
      sizes, [&](const auto& entry) { return traced.origin_of(entry.first) != Origin::kPreset; });
  if (sizes.empty()) return sizes;
  if (const auto others = fitting_presets(tree, {}); !others.empty() && name != "default") {
    fail("{} does not have the shapes of {}, but those of {}. Correct the model's name.",
         tree.checkpoint.path.string(), name, join(names_of(others), " or "));
  }
  notes.warn(fmt::format("the checkpoint is not the size of {}. Taking {} from its shapes.", name,
                         format_overrides(sizes)));
  return sizes;
}

std::string contradiction(const WeightTree& tree, const Settings& settings,
                          const Strings& ignored) {
  // A Tunix tree is held to its architecture, which need not be one that MaxText can build.
  if (tree.is_tunix) return "";
  if (has_only_lora_factors(tree)) return contradiction_of_factors(tree, settings);
  // A part of a model, or a damaged one, is no evidence against its settings.
  const bool lacks_final_norm =
      tree.find(kMaxTextEmbedding) != nullptr && tree.find(kMaxTextFinalNorm) == nullptr;
  if (tree.embedding() == nullptr || lacks_final_norm) {
    model_from_settings(settings);
    return "";
  }
  WeightTree plain = tree;
  take_factors(plain);
  const Settings laid_out = settings.with(observe_layout(plain)).with(observe_parts(plain));
  if (fits(plain, laid_out)) return "";
  Overrides shown = observe_sizes(plain, laid_out);
  shown["logits_via_embedding"] = format_setting(plain.head() == nullptr);
  Strings differences;
  for (const auto& [key, value] : shown) {
    if (is_one_of(key, ignored) || laid_out.equals(key, value)) continue;
    differences.push_back(
        fmt::format("{} is {} there but {} in the checkpoint", key, laid_out.text(key), value));
  }
  if (!differences.empty()) return list_some(differences, 3);
  const Settings resized = laid_out.with(shown);
  if (count_of_mismatches(plain, resized) < 2) return "";
  const Settings closest = closest_settings(plain);
  if (closest.text("decoder_block") == resized.text("decoder_block") &&
      has_pipeline_stages(closest) == has_pipeline_stages(resized)) {
    return "";
  }
  return fits(plain, closest)
             ? fmt::format("the checkpoint has other tensors, those of a plain {} model",
                           family_of(closest).title)
             : "";
}

}  // namespace tensorferry
