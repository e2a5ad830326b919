// Whether the checkpoint that a run starts from is the model that its settings describe.
#include "config/settings/value.h"
#include "formats/orbax/steps.h"
#include "identify/identify.h"
#include "identify/version_evidence.h"
#include "model/family.h"
#include "model/maxtext_rope.h"
#include "run_check/planned_run.h"
#include "storage/location.h"
#include "validate/shapes/causes.h"
#include "weight_tree/mtp_tensors.h"

namespace tensorferry {
namespace {

constexpr const char* kLoadKey = "load_parameters_path";

// The run's settings alone, since they are all that MaxText will go by.
ModelRequest request_of(const PlannedRun& run, const WeightTree& tree) {
  ModelRequest request{.run_config = Path(), .is_complete = true};
  for (const std::string& key : Settings::keys()) {
    if (run.config.values.contains(key) && key != "use_multimodal")
      request.overrides[key] = run.settings.spelling(key);
  }
  // MaxText takes this from the checkpoint unless it is told.
  if (!run.config.chosen.contains("scan_layers")) request.overrides.erase("scan_layers");
  // New factors are added to a plain base.
  return has_lora_factors(tree) ? request : without_lora(request);
}

void check_tensors(const Identity& identity, CheckResult& result) {
  for (const Discrepancy& discrepancy : identity.discrepancies) {
    if (Finding finding = finding_of(discrepancy); finding.severity == Severity::kError)
      result.findings.push_back(std::move(finding));
  }
  const Mismatches found = mismatches_of(identity.tree, identity.model);
  Strings names = found.missing;
  names.insert(names.end(), found.misshapen.begin(), found.misshapen.end());
  if (names.empty()) return;
  result.error(
      "wrong-model",
      fmt::format("the checkpoint lacks {}, or has another shape for it", list_some(names)),
      "Correct model_name or load_parameters_path; `tensorferry inspect` describes the "
      "checkpoint.");
}

void check_version(const PlannedRun& run, const Identity& identity, CheckResult& result) {
  const std::optional<VersionEvidence> saved = version_of_source(identity);
  if (!saved || !depends_on_version(identity.model)) return;
  const std::optional<VersionEvidence>& used = run.config.release.evidence();
  if (!used || used->version == saved->version) return;
  result.error(
      "wrong-layout",
      fmt::format("the checkpoint is laid out for MaxText {}, but the run will use {}, going by {}",
                  name_of(saved->version), name_of(used->version), used->source),
      fmt::format("Rewrite it with `tensorferry convert --to maxtext --maxtext-version {}`.",
                  name_of(used->version)));
}

// These load without a word. A run may mean to change them, but never the order of RoPE.
void check_behaviour(const PlannedRun& run, const WeightTree& tree, CheckResult& result) {
  Notes unheard;
  const Identity saved =
      identify(source_of(tree, {}, JoinBase::kNever, unheard), Purpose::kCheck, unheard);
  if (!saved.lineage.has_settings()) return;
  const Settings& settings = saved.model.settings;
  if (saved.model.form.rope_pairs != rotates_pairs(run.settings) &&
      saved.model.architecture.family == &family_of(run.settings)) {
    result.error(
        "wrong-model",
        "the checkpoint's queries and keys are in another RoPE order than these settings expect",
        fmt::format("Set model_name={} rope_type={} rope_interleave={}, or import the model again "
                    "with these settings.",
                    saved.model.name(), settings.text("rope_type"),
                    settings.text("rope_interleave")));
    return;
  }
  for (const std::string& key : behaviour_keys(saved.model)) {
    if (is_one_of(key, saved.assumed) || run.settings.equals(key, settings.spelling(key))) continue;
    result.warning("setting-differs",
                   fmt::format("{} is {}, but the checkpoint was saved for {}", key,
                               run.settings.text(key), settings.text(key)),
                   fmt::format("Unless the run is meant to change it, set {}.",
                               format_overrides({{key, settings.text(key)}})));
  }
}

void check_tree(const PlannedRun& run, const Path& path, CheckResult& result) {
  Notes unheard;
  WeightTree tree = open_weights(path, unheard);
  if (tree.side == Side::kHf) {
    result.error("wrong-layout", fmt::format("{} is a Hugging Face model", path.string()),
                 "Import it with `tensorferry convert`, and use the settings that this prints.");
    return;
  }
  if (has_only_lora_factors(tree)) {
    result.error("wrong-model", fmt::format("{} holds only LoRA factors", path.string()),
                 "Give it as lora.lora_restore_path, and its base as load_parameters_path.");
    return;
  }
  // MaxText finds `items` in a step, but must be given any other tree by its name.
  if (is_run_root(path) ||
      (path != tree.checkpoint.path && tree.checkpoint.path.filename() != "items")) {
    result.error("wrong-layout",
                 fmt::format("{} is a run or a step, and MaxText loads one tree", path.string()),
                 fmt::format("Set {}.", format_overrides({{kLoadKey, tree.checkpoint.path}})));
  }
  result.summary = fmt::format("{} of {}", count_of(tree.tensors.size(), "tensor"),
                               tree.checkpoint.path.string());
  // MaxText passes over what its model has no place for.
  if (run.settings.integer("mtp_num_layers") == 0) remove_mtp_layers(tree);
  const ModelRequest request = request_of(run, tree);
  const Identity identity = identify({tree, request}, Purpose::kCheck, unheard);
  check_tensors(identity, result);
  check_version(run, identity, result);
  check_behaviour(run, tree, result);
}

}  // namespace

std::optional<CheckResult> check_checkpoint(const PlannedRun& run, bool opens_remote) {
  if (!is_truthy(run.config[kLoadKey])) return std::nullopt;
  const std::string path = value_text(run.config[kLoadKey]);
  CheckResult result = run.start("checkpoint");
  const Json& layout = run.config["source_checkpoint_layout"];
  if (!run.model) {
    result.summary = run.no_model;
  } else if (layout.is_string() && layout != "orbax") {
    result.summary = "only Orbax checkpoints are opened";
  } else if (contains(path, "://") && !opens_remote) {
    result.summary = path + " is remote; pass --open-remote to check it";
  } else if (!contains(path, "://") && !is_present(user_path(path))) {
    // Settings are often checked on another machine than the one that trains.
    result.summary = path + " does not exist on this machine";
  }
  result.skipped = !result.summary.empty();
  if (result.skipped) return result;
  try {
    check_tree(run, user_path(path), result);
  } catch (const InputError& error) {
    result.error("wrong-layout", fmt::format("{} cannot be loaded: {}", kLoadKey, error.what()),
                 "Give the tree that holds the weights, such as .../0/items.");
  }
  return result;
}

}  // namespace tensorferry
