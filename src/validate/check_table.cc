#include "validate/check_table.h"

#include <algorithm>

namespace tensorferry {
namespace {

using Options = const ValidateOptions&;

const Subject* reference_of(const Sides& sides) {
  return sides.reference ? &*sides.reference : nullptr;
}

bool always(Options /*options*/) { return true; }
bool never(Options /*options*/) { return false; }

bool has_nothing_else_to_run(Options options) {
  return !options.forward.decode && options.forward.golden_logits.empty();
}

CheckResult run_shapes(const Sides& sides, Options options, Measurements& /*measured*/) {
  return check_shapes(sides.subject, reference_of(sides), options.request.dtype_with(std::nullopt));
}

CheckResult run_trace(const Sides& sides, Options options, Measurements& /*measured*/) {
  return check_trace(sides.subject, options.devices);
}

CheckResult run_values(const Sides& sides, Options options, Measurements& measured) {
  return measured.values(sides.subject, options.resources);
}

CheckResult run_config(const Sides& sides, Options /*options*/, Measurements& /*measured*/) {
  return check_config(sides.subject, *sides.reference);
}

CheckResult run_compare(const Sides& sides, Options options, Measurements& measured) {
  return measured.compare(sides.subject, *sides.reference, options.resources);
}

CheckResult run_forward(const Sides& sides, Options options, Measurements& /*measured*/) {
  return check_forward(sides.subject, reference_of(sides), options.forward, options.resources);
}

}  // namespace

const std::vector<Check>& checks() {
  using Factors = Check::Factors;
  static const std::vector<Check> all = {
      {.name = "shapes", .run = run_shapes, .needs_reference = never},
      {.name = "trace",
       .run = run_trace,
       .needs_reference = never,
       .needs_checkpoint = false,
       .factors = Factors::kOnlyReference,
       .rests_on_settings = false},
      {.name = kValuesCheck,
       .run = run_values,
       .needs_reference = never,
       .needs_model = false,
       .rests_on_settings = false,
       .is_shared_among_parts = true},
      {.name = "config", .run = run_config, .needs_reference = always},
      {.name = kCompareCheck,
       .run = run_compare,
       .needs_reference = always,
       .needs_model = false,
       .factors = Factors::kBothOrNeither,
       .merges_lora = true,
       .is_shared_among_parts = true},
      {.name = kForwardCheck,
       .run = run_forward,
       .needs_reference = has_nothing_else_to_run,
       .factors = Factors::kNone,
       .merges_lora = true}};
  return all;
}

const Check& check_named(const std::string& name) {
  return *std::find_if(checks().begin(), checks().end(),
                       [&](const Check& check) { return check.name == name; });
}

bool lacks_lora_base(const Check& check, const Sides& sides) {
  const bool ours = has_only_lora_factors(sides.subject.tree());
  const bool theirs = sides.reference && has_only_lora_factors(sides.reference->tree());
  switch (check.factors) {
    case Check::Factors::kOnlyReference:
      return ours;
    case Check::Factors::kBothOrNeither:
      return ours != theirs;
    case Check::Factors::kNone:
      return ours || theirs;
    default:
      return false;
  }
}

CheckResult run_check(const Check& check, const Sides& sides, const ValidateOptions& options,
                      Measurements& measured) {
  if (check.needs_checkpoint && options.path.empty())
    return CheckResult::skip("no checkpoint was given");
  if (!sides.reference && check.needs_reference(options))
    return CheckResult::skip("it needs --reference");
  if (std::optional<CheckResult> own = sides.adapters.result_of(check.name)) return *own;
  if (lacks_lora_base(check, sides)) return CheckResult::skip(kNeedsLoraBase);
  if (check.needs_model && sides.subject.basis == Basis::kNone) {
    return CheckResult::skip(sides.subject.tree().side == Side::kHf
                                 ? "there is no config.json beside the weights"
                                 : "the tree is no model of a supported family");
  }
  if (check.merges_lora && sides.adapters.merge())
    return check.run(sides.merged(), options, measured);
  return check.run(sides, options, measured);
}

}  // namespace tensorferry
