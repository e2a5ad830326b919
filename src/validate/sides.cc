#include "validate/sides.h"

#include <algorithm>

#include "base/error.h"
#include "formats/orbax/steps.h"
#include "identify/fit_settings.h"
#include "identify/peft_source.h"
#include "lora/peft_adapter.h"
#include "model/family.h"
#include "model/folds.h"
#include "validate/shapes/causes.h"

namespace tensorferry {
namespace {

// The user's settings are the MaxText side's. Whichever side knows its model goes first, and lends
// it.
Sides examine_both(ModelSource subject, ModelSource reference, Notes& notes) {
  if (subject.tree.side == Side::kHf && !subject.tree.is_tunix) {
    Subject first = examine(std::move(subject), nullptr, notes);
    Subject second = examine(std::move(reference), &first, notes);
    return {std::move(first), std::move(second)};
  }
  // Two MaxText trees are one model, but need not have one layout.
  for (const std::string& key : layout_keys()) reference.request.overrides.erase(key);
  Subject second = examine(reference, nullptr, notes);
  Subject first = examine(std::move(subject), &second, notes);
  Notes said_before;
  if (second.basis == Basis::kShapes) second = examine(std::move(reference), &first, said_before);
  return {std::move(first), std::move(second)};
}

ModelRequest without_adapter_path(ModelRequest request) {
  for (Overrides* said : {&request.overrides, &request.file}) said->erase("lora.lora_restore_path");
  return request;
}

// A --run-config file goes with the first MaxText checkpoint that has no record.
// lora.lora_restore_path goes with the reference if that is MaxText's, or the adapter is PEFT's.
std::pair<ModelSource, ModelSource> open_both(const Path& path, const Path& reference,
                                              const ModelRequest& request, Notes& notes) {
  const auto [our_step, their_step] = paths_at_step(path, reference, request.step);
  WeightTree ours = open_weights(our_step, notes);
  WeightTree theirs = open_weights(their_step, notes);
  const bool is_maxtext = theirs.side == Side::kMaxText;
  const bool adapts_reference = is_maxtext || names_peft_adapter(adapter_path(request));
  ModelRequest first = adapts_reference ? without_adapter_path(request) : request;
  ModelRequest second = adapts_reference ? request : without_adapter_path(request);
  if (ours.side == Side::kMaxText && is_maxtext) {
    ModelRequest& other = read_record(ours.checkpoint.path) ? first : second;
    if (request.run_config && !request.run_config->empty()) other.run_config.reset();
    other.takes_base_from_run = false;
  }
  // Two adapters are compared as they are.
  const bool are_adapters = is_adapter_alone(ours) && is_adapter_alone(theirs);
  const JoinBase join = are_adapters ? JoinBase::kIfGiven : JoinBase::kIfFound;
  if (request.takes_base_from_run &&
      (is_peft_adapter(ours.checkpoint) || is_peft_adapter(theirs.checkpoint))) {
    // The reference is the adapter that names the base, unless only the other is one.
    const bool is_theirs = is_adapter_alone(theirs);
    Notes said_again;
    const Path base = source_of(is_theirs ? theirs : ours, is_theirs ? second : first,
                                JoinBase::kNever, said_again)
                          .lineage.base;
    for (ModelRequest* side : {&first, &second}) side->set_base(base);
  }
  ModelSource subject = source_of(std::move(ours), first, join, notes);
  return {std::move(subject), source_of(std::move(theirs), second, join, notes)};
}

void require_same_architecture(const Subject& subject, const Subject& reference) {
  const std::string path = reference.tree().checkpoint.path;
  if (reference.basis == Basis::kNone) {
    if (subject.basis == Basis::kNone) return;
    fail(
        "the reference {} is no model: it has no config.json, and no MaxText names. Give the "
        "model's folder, or for one of Tunix's own models, its base with --base.",
        path);
  }
  if (subject.basis == Basis::kNone) return;
  const Architecture& a = subject.architecture();
  const Architecture& b = reference.architecture();
  const bool families_known = subject.basis != Basis::kShapes || reference.basis != Basis::kShapes;
  if ((a.family == b.family || !families_known) && a.embed == b.embed) return;
  fail(
      "the reference {} is of another architecture: {} with a hidden size of {}, where the "
      "checkpoint is {} with {}. Give "
      "the model that it was converted from.",
      path, b.family->title, b.embed, a.family->title, a.embed);
}

CheckResult* first_that_ran(Report& report, const Strings& names) {
  for (const std::string& name : names) {
    for (CheckResult& check : report.checks) {
      if (check.name == name && !check.skipped) return &check;
    }
  }
  return nullptr;
}

}  // namespace

std::pair<Path, Path> paths_at_step(const Path& first, const Path& second,
                                    std::optional<int64_t> step) {
  if (step && !is_run_root(first) && is_run_root(second))
    return {first, path_of_step(second, step)};
  return {path_of_step(first, step), second};
}

Subject plain_subject(Checkpoint checkpoint) {
  WeightTree tree;
  for (Tensor& tensor : std::exchange(checkpoint.tensors, {}))
    tree.tensors.emplace(tensor.name, tensor);
  tree.checkpoint = std::move(checkpoint);
  return {{std::move(tree)}, Basis::kNone};
}

Sides examine_paths(const Path& path, const Path& reference, const ModelRequest& request,
                    Notes& notes) {
  if (reference.empty()) {
    ModelSource subject = open_source(path, request, JoinBase::kIfFound, notes);
    Adapters adapters(subject, nullptr, notes);
    Subject examined = examine(std::move(subject), nullptr, notes);
    adapters.merge_early(examined, nullptr, notes);
    return {std::move(examined), std::nullopt, std::move(adapters)};
  }
  auto [subject, other] = open_both(path, reference, request, notes);
  Adapters adapters(subject, &other, notes);
  Sides sides = examine_both(std::move(subject), std::move(other), notes);
  adapters.merge_early(sides.subject, &*sides.reference, notes);
  sides.adapters = std::move(adapters);
  return sides;
}

Sides open_sides(const ValidateOptions& options, const ModelRequest& request, Notes& notes) {
  if (options.path.empty()) {
    if (!options.reference.empty())
      fail("--reference needs a checkpoint to compare with. Give its PATH.");
    return {from_blueprint(request)};
  }
  Sides sides = examine_paths(options.path, options.reference, request, notes);
  if (sides.adapters.are_pair()) return sides;
  if (sides.reference) require_same_architecture(sides.subject, *sides.reference);
  Subject& subject = sides.subject;
  const bool names_reference = sides.reference && (sides.reference->tree().side == Side::kMaxText ||
                                                   sides.reference->tree().is_tunix);
  if (subject.tree().side == Side::kHf && !subject.tree().is_tunix && !request.name().empty() &&
      !names_reference) {
    if (subject.basis == Basis::kNone) {
      fail("{} is not {}: it has neither MaxText's names nor a config.json.", options.path.string(),
           request.name());
    }
    std::vector<Discrepancy> found;
    fit_named_model(subject.architecture(), subject.run, found);
    for (const Discrepancy& discrepancy : found) subject.causes.push_back(finding_of(discrepancy));
  }
  return sides;
}

void warn_of_assumed_settings(const Sides& sides, Report& report) {
  for (const Subject* side : {&sides.subject, sides.reference ? &*sides.reference : nullptr}) {
    if (side == nullptr || side->assumed.empty()) continue;
    Strings resting = {"config", "forward", "shapes", "trace"};
    // Equal elements prove themselves, unless an assumption has scaled them first.
    if (folds_logit_scale(side->known.model) &&
        is_one_of("normalize_embedding_logits", side->assumed))
      resting.emplace_back("compare");
    if (CheckResult* check = first_that_ran(report, resting)) {
      check->warning("assumed-settings", side->assumption, kRemedyForAssumption).facts = {
          {"settings", side->assumed}};
    }
  }
}

}  // namespace tensorferry
