#include "validate/validate.h"

#include <algorithm>
#include <chrono>

#include "base/crypto.h"
#include "base/json.h"
#include "model/family.h"
#include "plan/fingerprint.h"
#include "report/changes.h"
#include "validate/changes/changes.h"
#include "validate/check_table.h"
#include "validate/measurements.h"
#include "validate/perplexity.h"
#include "validate/sides.h"

namespace tensorferry {
namespace {

Strings chosen_checks(const ValidateOptions& options) {
  for (const std::string& name : options.checks) {
    if (is_one_of(name, check_names())) continue;
    fail("'{}' is not a check.{} They are: {}.", name, suggestion(name, check_names()),
         join(check_names(), ","));
  }
  if (!options.checks.empty()) return options.checks;
  Strings names;
  for (const Check& check : checks()) {
    const bool is_asked_for = check.name == kForwardCheck && options.forward.max_kl;
    if (!options.reference.empty() || !check.needs_reference(options) || is_asked_for)
      names.push_back(check.name);
  }
  return names;
}

CheckResult timed(const std::string& name, const std::function<CheckResult()>& check) {
  const auto start = std::chrono::steady_clock::now();
  CheckResult result = check();
  result.name = name;
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

CheckResult with_borrowing(CheckResult result, const Check& check, const Sides& sides) {
  const bool borrows = sides.subject.basis == Basis::kBorrowed ||
                       (sides.reference && sides.reference->basis == Basis::kBorrowed);
  if (borrows && !result.skipped && check.rests_on_settings) {
    result.summary +=
        "; no --model was given, so MaxText's settings are assumed to match the checkpoint that it "
        "is compared with";
  }
  return result;
}

CheckResult perform(const std::string& name, Sides& sides, const ValidateOptions& options,
                    Measurements& measured) {
  if (name == kForwardCheck && !options.forward_overrides.empty()) {
    ModelRequest request = options.request;
    for (const auto& [key, value] : options.forward_overrides) request.overrides[key] = value;
    Notes said_before;
    sides = open_sides(options, request, said_before);
  }
  const Check& check = check_named(name);
  return with_borrowing(timed(name, [&] { return run_check(check, sides, options, measured); }),
                        check, sides);
}

// Of all that the results depend on.
std::string fingerprint(const Sides& sides, const ValidateOptions& options) {
  const ForwardOptions& forward = options.forward;
  std::vector<Path> paths = {forward.golden_logits};
  std::vector<Overrides> settings;
  for (const Subject* side : {&sides.subject, sides.reference ? &*sides.reference : nullptr}) {
    if (side == nullptr) continue;
    settings.push_back(differences_from_preset(side->known.model.settings));
    const Checkpoint& checkpoint = side->tree().checkpoint;
    paths.push_back(checkpoint.path);
    paths.insert(paths.end(), checkpoint.files.begin(), checkpoint.files.end());
  }
  std::erase(paths, Path());
  return sha256(format_json(Json::array(
      {TENSORFERRY_VERSION, Strings(paths.begin(), paths.end()), versions_of(paths),
       options.request.overrides, options.request.file, options.forward_overrides, settings,
       options.devices.value_or(0), forward.tokens, forward.max_kl.value_or(0), forward.prompts,
       forward.decode, forward.new_tokens, forward.text_prompts})));
}

// Only `forward` can lack scratch space, which it finds in its first layer. So it is the first to
// read weights.
Strings in_running_order(const Strings& chosen) {
  Strings names = check_names();
  std::erase_if(names, [&](const std::string& name) { return !is_one_of(name, chosen); });
  const auto first = std::ranges::find_if(
      names, [](const std::string& name) { return name == kValuesCheck || name == kCompareCheck; });
  const auto forward = std::find(first, names.end(), kForwardCheck);
  if (forward != names.end()) std::rotate(first, forward, forward + 1);
  return names;
}

void add_in_order(CheckResult result, Report& report) {
  const auto place = [](const CheckResult& check) {
    return std::find(check_names().begin(), check_names().end(), check.name);
  };
  const auto later =
      std::find_if(report.checks.begin(), report.checks.end(),
                   [&](const CheckResult& check) { return place(check) > place(result); });
  report.checks.insert(later, std::move(result));
}

void refuse_empty_pass(Report& report) {
  for (const CheckResult& check : report.checks) {
    if (!check.skipped || check.failed()) return;
  }
  report.error_message = "every check was skipped, so nothing was validated";
}

// Factors alone are matched by name, unless they are to be split `by_layer`.
std::optional<Sides> as_models(const Path& first, const Path& second, const ModelRequest& request,
                               bool by_layer, Notes& notes) {
  try {
    Sides sides = examine_paths(first, second, request, notes);
    const bool are_models =
        sides.subject.basis != Basis::kNone && sides.reference->basis != Basis::kNone;
    if (sides.adapters.are_pair() && !by_layer) return sides;
    if (are_models && (by_layer || !has_only_lora_factors(sides.subject.tree()))) return sides;
  } catch (const InputError& error) {
    if (!request.overrides.empty() || request.has_base() || request.run_config) throw;
    // A path that cannot be opened at all fails again below.
    notes.take();
  }
  return std::nullopt;
}

// The tree of an adapter is its base's, which lies elsewhere and has a step of its own.
std::optional<int64_t> step_at(const Path& path, const Subject& side) {
  const Checkpoint& opened = side.tree().checkpoint;
  if (path.empty() || opened.path == path || opened.path.native().starts_with((path / "").native()))
    return opened.step;
  Notes said_before;
  return open_checkpoint(path, said_before, is_weight).step;
}

void note_steps(const Sides& sides, std::optional<int64_t> asked, Report& report) {
  const auto [ours, theirs] = paths_at_step(report.path, report.reference, asked);
  report.step = step_at(ours, sides.subject);
  if (sides.reference) report.reference_step = step_at(theirs, *sides.reference);
}

Report diff_with(const std::string& name, const Path& first, const Path& second,
                 const ModelRequest& request, Notes& notes,
                 const std::function<CheckResult(const Sides&)>& check) {
  std::optional<Sides> sides = as_models(first, second, request, name == kChanges, notes);
  if (sides && sides->adapters.are_pair() && name == kCompareCheck) {
    Report report{"diff", first, second};
    note_steps(*sides, request.step, report);
    report.checks.push_back(timed(name, [&] { return sides->adapters.result_of(name).value(); }));
    return report;
  }
  if (sides && has_only_lora_factors(sides->subject.tree()) &&
      !has_only_lora_factors(sides->reference->tree())) {
    ModelRequest with_base = request;
    with_base.base = second;
    notes.take();
    notes.say(fmt::format("taking {} for the adapter's base.", second.string()));
    sides = examine_paths(first, second, with_base, notes);
  }
  const bool by_name = !sides;
  if (by_name) {
    notes.take();
    const auto open = [&](const Path& path) { return plain_subject(open_checkpoint(path, notes)); };
    const auto [ours, theirs] = paths_at_step(first, second, request.step);
    sides = {open(ours), open(theirs)};
    const auto& tensors = sides->subject.tree().tensors;
    const auto is_shared = [&](const auto& entry) {
      return sides->reference->tree().tensors.contains(entry.first);
    };
    if (std::none_of(tensors.begin(), tensors.end(), is_shared)) {
      // Why they are no models says more.
      examine_paths(first, second, request, notes);
      fail(
          "{} and {} have no tensor name in common, and are not both models of a supported family. "
          "`tensorferry inspect` shows what each is. A Tunix adapter needs its base as --base.",
          first.string(), second.string());
    }
  }
  if (!by_name && lacks_lora_base(check_named(kCompareCheck), *sides))
    fail("{} holds only LoRA factors. Give their base with --base.", second.string());
  if (sides->adapters.merge()) sides = sides->merged();
  Report report{"diff", first, second};
  note_steps(*sides, request.step, report);
  CheckResult& result = report.checks.emplace_back(with_borrowing(
      timed(name, [&] { return check(*sides); }), check_named(kCompareCheck), *sides));
  if (by_name) result.summary += ", matched by name";
  warn_of_assumed_settings(*sides, report);
  refuse_empty_pass(report);
  return report;
}

}  // namespace

const Strings& check_names() {
  static const Strings names = [] {
    Strings all;
    for (const Check& check : checks()) all.push_back(check.name);
    return all;
  }();
  return names;
}

void validate(const ValidateOptions& options, Report& report, Notes& notes) {
  report.title = "validate";
  report.path = options.path;
  report.reference = options.reference;
  report.model = options.request.name();
  const Strings chosen = chosen_checks(options);
  Sides sides = open_sides(options, options.request, notes);
  note_steps(sides, options.request.step, report);
  const Subject& subject = sides.subject;
  if (const Path& golden = options.forward.golden_logits; !golden.empty()) {
    if (!is_file(golden))
      fail("the golden logits {} do not exist. Check the path.", golden.string());
    if (subject.basis == Basis::kShapes)
      fail("golden logits need to know the model. Pass --model.");
  }
  if (subject.basis != Basis::kNone) {
    const bool is_named = subject.tree().side == Side::kMaxText && subject.basis == Basis::kStated;
    report.model = is_named ? subject.expected_name : subject.architecture().family->title;
  }
  Measurements measured(options.measured.empty() ? "" : fingerprint(sides, options));
  if (!options.measured.empty()) measured.read(options.measured);
  std::optional<PerplexityCheck> perplexity;
  if (!options.text.empty()) perplexity.emplace(sides, options);
  for (const std::string& name : in_running_order(chosen)) {
    std::optional<CheckResult> known = measured.result_of(name);
    add_in_order(known ? *std::move(known) : perform(name, sides, options, measured), report);
  }
  if (perplexity) {
    report.checks.push_back(timed(
        PerplexityCheck::kName, [&] { return perplexity->run(sides, options.resources, notes); }));
  }
  warn_of_assumed_settings(sides, report);
  refuse_empty_pass(report);
}

std::string measure(const ValidateOptions& options, Portion portion, Notes& notes) {
  const Strings chosen = chosen_checks(options);
  Sides sides = open_sides(options, options.request, notes);
  Measurements measured(fingerprint(sides, options), portion);
  int64_t turn = 0;
  for (const std::string& name : in_running_order(chosen)) {
    if (check_named(name).is_shared_among_parts || turn++ % portion.parts == portion.part)
      measured.keep(perform(name, sides, options, measured));
  }
  return measured.text();
}

Report diff(const Path& first, const Path& second, const ModelRequest& request,
            const Resources& resources, Notes& notes) {
  return diff_with(kCompareCheck, first, second, request, notes, [&](const Sides& sides) {
    return check_compare(sides.subject, *sides.reference, resources);
  });
}

Report diff_changes(const Path& first, const Path& second, const ModelRequest& request,
                    const Resources& resources, Notes& notes) {
  return diff_with(kChanges, first, second, request, notes, [&](const Sides& sides) {
    return check_changes(sides.subject, *sides.reference, resources);
  });
}

}  // namespace tensorferry
