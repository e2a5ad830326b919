#include "validate/validate.h"

#include <algorithm>
#include <chrono>

#include "base/crypto.h"
#include "base/json.h"
#include "model/family.h"
#include "plan/fingerprint.h"
#include "validate/measurements.h"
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
  if (!options.reference.empty()) return check_names();
  Strings names = {"shapes", "trace", "values"};
  const ForwardOptions& forward = options.forward;
  if (forward.decode || forward.max_kl || !forward.golden_logits.empty())
    names.emplace_back("forward");
  return names;
}

bool lacks_lora_base(const std::string& check, const Sides& sides) {
  const bool ours = has_only_lora_factors(sides.subject.tree());
  const bool theirs = sides.reference && has_only_lora_factors(sides.reference->tree());
  if (check == "compare") return ours != theirs;
  return check == "forward" ? ours || theirs : check == "trace" && ours;
}

CheckResult run_check(const std::string& name, const Sides& sides, const ValidateOptions& options,
                      Measurements& measured) {
  const Subject& subject = sides.subject;
  const Subject* reference = sides.reference ? &*sides.reference : nullptr;
  if (options.path.empty() && name != "trace") return CheckResult::skip("no checkpoint was given");
  if (name == "values") return measured.values(subject, options.resources);
  const bool stands_alone =
      name == "forward" && (options.forward.decode || !options.forward.golden_logits.empty());
  if (reference == nullptr && !stands_alone && !is_one_of(name, {"shapes", "trace"})) {
    return CheckResult::skip("it needs --reference");
  }
  if (lacks_lora_base(name, sides))
    return CheckResult::skip("LoRA factors alone make no model; give their base with --base");
  if (is_one_of(name, {"compare", "forward"}) && sides.adapters.merge()) {
    return run_check(name, sides.merged(), options, measured);
  }
  if (name == "compare") return measured.compare(subject, *reference, options.resources);
  if (subject.basis == Basis::kNone) {
    return CheckResult::skip(subject.tree().side == Side::kHf
                                 ? "there is no config.json beside the weights"
                                 : "the tree is no model of a supported family");
  }
  if (name == "trace") return check_trace(subject, options.devices);
  if (name == "config") return check_config(subject, *reference);
  if (name == "forward")
    return check_forward(subject, reference, options.forward, options.resources);
  const auto stated = options.request.overrides.find("weight_dtype");
  const bool is_stated = stated != options.request.overrides.end();
  return check_shapes(
      subject, reference,
      is_stated ? std::optional(parse_weight_dtype(stated->second, stated->first)) : std::nullopt);
}

CheckResult timed(const std::string& name, const Sides& sides,
                  const std::function<CheckResult()>& check) {
  const auto start = std::chrono::steady_clock::now();
  CheckResult result = check();
  result.name = name;
  const bool borrows = sides.subject.basis == Basis::kBorrowed ||
                       (sides.reference && sides.reference->basis == Basis::kBorrowed);
  if (borrows && !result.skipped && name != "values" && name != "trace") {
    result.summary += "; without --model, MaxText's settings are assumed from the other side";
  }
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

CheckResult perform(const std::string& name, Sides& sides, const ValidateOptions& options,
                    Measurements& measured) {
  if (name == "forward" && !options.forward_overrides.empty()) {
    ModelRequest request = options.request;
    for (const auto& [key, value] : options.forward_overrides) request.overrides[key] = value;
    Notes said_before;
    sides = open_sides(options, request, said_before);
  }
  return timed(name, sides, [&] { return run_check(name, sides, options, measured); });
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

// `compare` checks its scratch space as it starts, so it is the first to read weights.
Strings in_running_order(const Strings& chosen) {
  Strings names = check_names();
  std::erase_if(names, [&](const std::string& name) { return !is_one_of(name, chosen); });
  const auto values = std::find(names.begin(), names.end(), "values");
  const auto compare = std::find(values, names.end(), "compare");
  if (compare != names.end()) std::rotate(values, values + 1, compare + 1);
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

std::optional<Sides> as_models(const Path& first, const Path& second, const ModelRequest& request,
                               Notes& notes) {
  try {
    Sides sides = examine_paths(first, second, request, notes);
    const bool are_models =
        sides.subject.basis != Basis::kNone && sides.reference->basis != Basis::kNone;
    if (are_models && !has_only_lora_factors(sides.subject.tree())) return sides;
  } catch (const InputError& error) {
    if (!request.overrides.empty() || request.has_base() || request.run_config) throw;
    // A path that cannot be opened at all fails again below.
    notes.take();
  }
  return std::nullopt;
}

}  // namespace

const Strings& check_names() {
  static const Strings names = {"shapes", "trace", "values", "config", "compare", "forward"};
  return names;
}

void validate(const ValidateOptions& options, Report& report, Notes& notes) {
  report.title = "validate";
  report.path = options.path;
  report.reference = options.reference;
  report.model = options.request.name();
  const Strings chosen = chosen_checks(options);
  Sides sides = open_sides(options, options.request, notes);
  const Subject& subject = sides.subject;
  if (const Path& golden = options.forward.golden_logits; !golden.empty()) {
    if (!is_file(golden))
      fail("the golden logits {} do not exist. Check the path.", golden.string());
    if (subject.basis == Basis::kShapes)
      fail("golden logits need to know the model. Pass --model.");
  }
  if (subject.basis != Basis::kNone) {
    const bool is_named = subject.tree().side == Side::kMaxText && subject.basis == Basis::kStated;
    report.model = is_named ? subject.expected_name : subject.architecture().family->names().title;
  }
  Measurements measured(options.measured.empty() ? "" : fingerprint(sides, options));
  if (!options.measured.empty()) measured.read(options.measured);
  for (const std::string& name : in_running_order(chosen)) {
    std::optional<CheckResult> known = measured.result_of(name);
    add_in_order(known ? *std::move(known) : perform(name, sides, options, measured), report);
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
    if (is_one_of(name, {"values", "compare"}) || turn++ % portion.parts == portion.part)
      measured.keep(perform(name, sides, options, measured));
  }
  return measured.text();
}

Report diff(const Path& first, const Path& second, const ModelRequest& request,
            const Resources& resources, Notes& notes) {
  std::optional<Sides> sides = as_models(first, second, request, notes);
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
          "`tensorferry inspect` shows what each is.",
          first.string(), second.string());
    }
  }
  if (!by_name && lacks_lora_base("compare", *sides))
    fail("{} holds only LoRA factors. Give their base with --base.", second.string());
  if (sides->adapters.merge()) sides = sides->merged();
  Report report{"diff", first, second};
  report.checks.push_back(timed("compare", *sides, [&] {
    return check_compare(sides->subject, *sides->reference, resources);
  }));
  if (by_name) report.checks[0].summary += ", matched by name";
  warn_of_assumed_settings(*sides, report);
  refuse_empty_pass(report);
  return report;
}

}  // namespace tensorferry
