#include "identify/identify.h"

#include "base/error.h"
#include "config/loader/release.h"
#include "identify/fit_settings.h"
#include "identify/identify_tunix.h"
#include "identify/observe.h"
#include "identify/original.h"
#include "model/blocks/embedding.h"
#include "model/family.h"
#include "model/vision.h"

namespace tensorferry {
namespace {

// MaxText finds out by itself whether layers are scanned, but must be told the rest.
void note_unstated_layout(const Overrides& layout, const Overrides& said,
                          std::vector<Discrepancy>& found) {
  for (const auto& [key, value] : layout) {
    if (key == "scan_layers" || said.contains(key) || Settings().equals(key, value)) continue;
    found.push_back(
        {Discrepancy::Kind::kUnstatedSetting,
         fmt::format("the checkpoint was saved with {}={}, which is not the default", key, value),
         fmt::format("Give MaxText {}={}.", key, value)});
  }
}

void note_unstated_tower(Overrides sizes, Identity& identity, const ModelRequest& request) {
  std::erase_if(sizes, [&](const auto& entry) {
    return is_run_key(entry.first) || request.overrides.contains(entry.first) ||
           identity.expected.values().equals(entry.first, entry.second);
  });
  if (sizes.empty()) return;
  identity.discrepancies.push_back(
      {Discrepancy::Kind::kUnstatedSetting,
       fmt::format("the vision tower does not have the sizes of {}", request.name()),
       fmt::format("Give MaxText override_model_config=true {}.", format_overrides(sizes))});
}

// Tensors that we know are missing while others stand in their place: another family, not a fault.
bool is_foreign(const KnownModel& known) {
  const Mismatches found =
      find_mismatches(expected_in(known.tree, weights_of(known.model)), known.tree);
  return found.extra.size() > 1 && found.missing.size() + found.misshapen.size() > 1;
}

Overrides layout_of(const WeightTree& tree) {
  return has_only_lora_factors(tree) ? layout_of_factors(tree) : observe_layout(tree);
}

// The layout and the extras are held to what was said of them, and each discrepancy is reported.
Settings fit_for_check(Identity& identity, const ModelRequest& request, bool is_saved) {
  const WeightTree& tree = identity.tree;
  TracedSettings& expected = identity.expected;
  const bool is_named = !request.name().empty();
  const Overrides layout = layout_of(tree);
  expected.lay(layout, Origin::kShapes);
  if (!is_named || is_saved || has_only_lora_factors(tree))
    expected.lay(observe_extras(tree), Origin::kShapes);
  if (const RunSettings* run = identity.lineage.last_run();
      run != nullptr && has_lora_factors(tree))
    expected.lay({{"lora.lora_module_path", run->text("lora.lora_module_path")}}, Origin::kRun);
  if (!tree.vision.empty()) {
    Overrides tower = observe_tower(tree);
    const Family& family = family_of(expected.values());
    tower["use_multimodal"] =
        format_setting(family.vision != nullptr || family.maxtext.has_other_modalities);
    if (is_named && !is_saved) note_unstated_tower(tower, identity, request);
    expected.lay(tower, Origin::kShapes);
  }
  Overrides said = request.overrides;
  said.erase("model_name");
  expected.lay(said, Origin::kArgument);
  if (is_named) note_unstated_layout(layout, said, identity.discrepancies);
  if (has_only_lora_factors(tree)) return expected.values().with(layout);
  return fit_settings(tree, expected.values(), identity.discrepancies);
}

// The layout is as it is seen, and so are the sizes that nothing states.
Settings fit_for_use(Identity& identity, const ModelRequest& request, Notes& notes) {
  const WeightTree& tree = identity.tree;
  TracedSettings& expected = identity.expected;
  Overrides layout = layout_of(tree);
  // A square tensor does not show its scan axis.
  if (const auto axis = request.overrides.find("param_scan_axis"); axis != request.overrides.end())
    layout.insert(*axis);
  expected.lay(layout, Origin::kShapes);
  expected.lay(observe_parts(tree), Origin::kShapes);
  if (identity.basis == Basis::kStated && !has_only_lora_factors(tree))
    expected.lay(adopted_sizes(tree, expected, notes), Origin::kShapes);
  return expected.values();
}

// A vocab_size below the embedding's rows says that the other rows are padding.
std::optional<int64_t> stated_tokens(const Identity& identity) {
  const Tensor* embedding = identity.tree.embedding();
  if (identity.expected.origin_of("vocab_size") != Origin::kArgument || embedding == nullptr ||
      embedding->shape.empty()) {
    return std::nullopt;
  }
  const int64_t tokens = identity.expected.values().positive("vocab_size");
  return tokens < embedding->shape[0] ? std::optional(tokens) : std::nullopt;
}

void settle_variant(Identity& identity, Purpose purpose, Notes& notes) {
  const std::string doubt = version_doubt(identity.tree, identity.model);
  if (doubt.empty()) return;
  if (identity.lineage.run) {
    identity.model.variant.router_bias_is_state =
        identity.lineage.run->values.contains(kKeySince027);
  } else if (purpose != Purpose::kCheck) {
    notes.warn(doubt + ". `convert` asks which; other commands take the first.");
  }
}

Strings assumed_keys(const Identity& identity) {
  const RunSettings* run = identity.lineage.last_run();
  const bool is_in_doubt =
      !identity.lineage.doubt.empty() || (run != nullptr && !run->doubt.empty());
  Strings keys = behaviour_keys(identity.model);
  std::erase_if(keys, [&](const std::string& key) {
    const Origin origin = identity.expected.origin_of(key);
    if (origin == Origin::kRun || origin == Origin::kBase) return !is_in_doubt;
    return origin == Origin::kArgument || origin == Origin::kRecord;
  });
  return keys;
}

Identity identify_maxtext(ModelSource source, Purpose purpose, Notes& notes,
                          const KnownModel* reference) {
  const ModelRequest& request = source.request;
  const bool is_said = !request.name().empty() || source.lineage.has_settings();
  const bool has_ends =
      source.tree.embedding() != nullptr || source.tree.find(kMaxTextFinalNorm) != nullptr;
  if (purpose == Purpose::kCheck && !is_said && !has_ends)
    return {{std::move(source.tree)}, Basis::kNone};

  ExpectedSettings expected = expected_settings(source, purpose, notes, reference);
  Identity identity{{std::move(source.tree)},
                    expected.basis,
                    std::move(source.lineage),
                    std::move(expected.traced),
                    std::move(expected.discrepancies)};
  identity.is_identified = identity.basis != Basis::kShapes;
  const std::optional<int64_t> tokens =
      purpose == Purpose::kRescan ? std::nullopt : stated_tokens(identity);
  if (tokens && purpose != Purpose::kCheck) {
    const int64_t rows = identity.tree.embedding()->shape[0];
    identity.expected.lay({{"vocab_size", format_setting(rows)}}, Origin::kShapes);
  }
  const Settings settings = purpose == Purpose::kCheck
                                ? fit_for_check(identity, request, expected.is_saved)
                                : fit_for_use(identity, request, notes);
  identity.model = model_in(identity.tree, settings);
  settle_variant(identity, purpose, notes);
  if (purpose == Purpose::kCheck && !is_said && is_foreign(identity)) identity.basis = Basis::kNone;
  if (identity.basis != Basis::kNone) identity.assumed = assumed_keys(identity);
  apply_original(identity, purpose);
  if (tokens) cut_vocabulary(identity, *tokens, purpose);
  return identity;
}

Identity identify_by_side(ModelSource source, Purpose purpose, Notes& notes,
                          const KnownModel* reference) {
  if (source.tree.side == Side::kMaxText)
    return identify_maxtext(std::move(source), purpose, notes, reference);
  if (purpose == Purpose::kCheck && !is_present(source.tree.checkpoint.folder() / kHfConfigFile))
    return {{std::move(source.tree)}, Basis::kNone};
  return {identify_hf(std::move(source.tree)), Basis::kStated, std::move(source.lineage)};
}

}  // namespace

std::string Identity::assumption() const {
  if (assumed.empty()) return "";
  Strings values;
  const Settings& settings = tree.is_tunix ? expected.values() : model.settings;
  for (const std::string& key : assumed)
    values.push_back(format_overrides({{key, settings.text(key)}}));
  const std::string path = tree.checkpoint.path;
  if (const RunSettings* run = lineage.last_run(); run != nullptr && !run->doubt.empty()) {
    return fmt::format("{} is assumed to have the settings in {}, although {}: {}", path,
                       run->file.string(), run->doubt, join(values, " "));
  }
  if (!lineage.base.empty() && lineage.has_settings()) {
    return fmt::format(
        "{} is assumed to be {} as its base {} gives it, although {}: {}", path, model.name(),
        lineage.base.string(),
        lineage.doubt.empty() ? "that does not record these settings" : lineage.doubt,
        join(values, " "));
  }
  return fmt::format("nothing records these settings of {}, so they are assumed from {}: {}", path,
                     basis == Basis::kBorrowed ? "the checkpoint that it is compared with"
                                               : "the preset " + model.name(),
                     join(values, " "));
}

Identity identify(ModelSource source, Purpose purpose, Notes& notes, const KnownModel* reference) {
  if (source.tree.is_tunix) return identify_tunix(std::move(source), purpose, notes, reference);
  if (!has_tunix_adapter(source))
    return identify_by_side(std::move(source), purpose, notes, reference);
  const ModelRequest request = source.request;
  Identity base = identify_by_side(std::move(source), purpose, notes, reference);
  if (base.basis != Basis::kNone)
    settle_tunix_behaviour(base, request, purpose, /*is_import=*/false, notes);
  return base;
}

}  // namespace tensorferry
