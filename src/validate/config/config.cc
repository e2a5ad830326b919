#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/read_box.h"
#include "identify/choose_settings.h"
#include "kernels/statistics.h"
#include "model/family.h"
#include "validate/checks.h"
#include "validate/config/model_files.h"

namespace tensorferry {
namespace {

// With the subject's value first.
std::vector<Difference> differences_of(const Subject& subject, const Subject& reference) {
  const bool subject_is_hf = subject.tree().side == Side::kHf;
  if (subject.tree().side == reference.tree().side) {
    Architecture theirs = reference.architecture();
    theirs.vocab = subject.architecture().vocab;
    return differences(subject.architecture(), theirs);
  }
  const Model& maxtext = (subject_is_hf ? reference : subject).known.model;
  std::vector<Difference> found =
      lost_behaviour((subject_is_hf ? subject : reference).architecture(), maxtext);
  for (Difference& difference : found) {
    if (!subject_is_hf) std::swap(difference.first, difference.second);
  }
  return found;
}

void compare_architectures(const Subject& subject, const Subject& reference, CheckResult& result) {
  const bool is_hf = subject.tree().side == Side::kHf;
  const bool across = subject.tree().side != reference.tree().side;
  const Architecture& maxtext = (is_hf ? reference : subject).architecture();
  for (const Difference& difference : differences_of(subject, reference)) {
    // That follows from the head size, unless the family sets it apart.
    if (difference.property == Property::kQueryScalar &&
        subject.architecture().global_layer().heads().head_dim !=
            reference.architecture().global_layer().heads().head_dim)
      continue;
    const std::string key = maxtext.family->key_of(difference.property, subject.tree().side);
    Finding& finding = result.error(
        "config-mismatch",
        fmt::format("the {} ({}) is {}, but {} in the reference ({})", difference.label(), key,
                    difference.first, difference.second,
                    maxtext.family->key_of(difference.property, reference.tree().side)),
        subject.tree().is_tunix
            ? "Check that --base is the model that it was trained from."
            : fmt::format("Correct {} in {}.", key, is_hf ? "config.json" : "MaxText's arguments"));
    finding.facts = {{"property", std::string(names_of(difference.property).in_reports())},
                     {"actual", difference.first},
                     {"expected", difference.second}};
    // The weights are not at fault for these.
    if (std::string known = maxtext.family->disagreement(difference.property);
        across && !known.empty()) {
      finding.severity = Severity::kWarning;
      finding.fix = std::move(known);
    }
  }
  const std::string text = version_disagreement((is_hf ? reference : subject).known.model);
  if (across && !text.empty()) {
    result.warning("config-mismatch", text,
                   "Run it with MaxText 0.2.7, or with model_name=deepseek3-671b at these sizes.");
  }
}

// The root mean square of the final norm's weights. Nothing if they cannot be read.
std::optional<double> final_norm_size(const Subject& side) {
  const std::vector<Weight> weights = weights_of(side.known.model);
  const auto weight = std::ranges::find(weights, Role(Role::kFinalNorm), &Weight::role);
  if (weight == weights.end()) return std::nullopt;
  const Tensor* norm = side.tree().find(weight->location(side.tree().side).name);
  if (norm == nullptr || !is_float(norm->dtype) || norm->shape != Shape{side.architecture().embed})
    return std::nullopt;
  std::vector<std::byte> data(norm->bytes());
  try {
    Notes said_by_the_shapes_check;
    read_box(*norm, Box::whole(norm->shape), data.data(), 1, said_by_the_shapes_check);
  } catch (const DamageError&) {
    return std::nullopt;
  }
  Statistics stats;
  stats.add(data.data(), norm->dtype, norm->shape[0]);
  return stats.rms();
}

// An export folds this factor into the final norm, but nothing folds it on the way in. Either side
// may be the original, so only the norms can tell.
void compare_logit_scale(const Subject& subject, const Subject& reference, CheckResult& result) {
  const bool scales = subject.known.model.form.scales_logits;
  if (subject.architecture().family->scales_embedding() ||
      scales == reference.known.model.form.scales_logits) {
    return;
  }
  const std::optional<double> divided = final_norm_size(scales ? subject : reference);
  const std::optional<double> undivided = final_norm_size(scales ? reference : subject);
  if (divided && undivided) {
    // Training changes a norm far less than this factor does.
    const double power = std::log(*divided / *undivided) / std::log(subject.architecture().embed);
    if (std::abs(power - 0.5) < 0.125) return;
  }
  result.error(
      "config-mismatch",
      fmt::format("the tied logits are {}divided by the root of the hidden size "
                  "(normalize_embedding_logits), unlike the reference's, and the final "
                  "norm does not make up for it",
                  scales ? "" : "not "),
      subject.tree().side == Side::kHf
          ? "If the reference was trained with normalize_embedding_logits=false, pass that. "
            "Otherwise export it again with normalize_embedding_logits=true."
          : fmt::format("Set normalize_embedding_logits={}.", !scales));
}

}  // namespace

CheckResult check_config(const Subject& subject, const Subject& reference) {
  for (const Subject* side : {&subject, &reference}) {
    if (side->basis != Basis::kStated) {
      return CheckResult::skip(fmt::format("{} does not say which model it is; pass --model",
                                           side->tree().checkpoint.path.string()));
    }
  }
  if (const Family& family = *subject.architecture().family; !family.converts())
    return CheckResult::skip(
        fmt::format("only the shapes of {} are known, not its behaviour", family.title));
  CheckResult result;
  compare_architectures(subject, reference, result);
  compare_logit_scale(subject, reference, result);
  const Strings uncompared = compare_model_files(subject, reference, result);
  for (const Subject* side : {&subject, &reference}) {
    const bool is_subject = side == &subject;
    for (const std::string& feature : side->architecture().unsupported) {
      if (is_one_of(feature, (is_subject ? reference : subject).architecture().unsupported))
        continue;
      result.error(
          "config-mismatch",
          fmt::format("only the {} has {}", is_subject ? "checkpoint" : "reference", feature),
          "Set it on both sides, or on neither.");
    }
  }
  result.facts = {{"not_compared", uncompared}};
  result.summary = uncompared.empty() ? "settings, stop ids, tokenizer and chat template"
                                      : "not compared: " + join(uncompared, ", ");
  return result;
}

}  // namespace tensorferry
