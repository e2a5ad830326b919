#include "commands/validate.h"

#include "commands/mistyped_path.h"
#include "commands/report_files.h"
#include "config/loader/config_file.h"
#include "report/render.h"
#include "storage/location.h"

namespace tensorferry {
namespace {

double positive_number(const std::string& text, const std::string& name) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  if (*end != '\0' || !(value > 0)) fail("{} must be a number above 0, not '{}'.", name, text);
  return value;
}

// Arguments override the trigger.
void read_options(ValidateArguments arguments, ValidateOptions& options, Notes& notes) {
  // MaxText's own checker takes these two as settings.
  if (Given limit = take_setting(arguments.settings, "max_kl_div"))
    arguments.max_kl_div = std::move(limit);
  if (Given file = take_setting(arguments.settings, "golden_logits_path"))
    arguments.golden_logits = std::move(file);
  // They may stand before the .yml, which is otherwise the first word.
  if (Strings& words = arguments.settings;
      !arguments.config && !words.empty() && names_config_file(words[0])) {
    arguments.config = words[0];
    words.erase(words.begin());
  }
  for (const std::string& word : arguments.settings) {
    if (is_setting_word(word) || names_config_file(word) || !is_present(word)) continue;
    fail("{0} is a second path. To compare with it, write --reference {0}.", word);
  }
  ModelRequest request = checkpoint_request(arguments, notes);
  request.overrides.merge(options.request.overrides);
  request.is_complete = arguments.trigger.has_value();
  options.request = request;
  options.resources = resources_of(arguments);
  if (arguments.merge) options.measured = user_path(*arguments.merge);
  if (arguments.text) options.text = user_path(*arguments.text);
  if (arguments.tokenizer) options.tokenizer = model_path(*arguments.tokenizer);
  if (arguments.devices) options.devices = parse_count(arguments.devices, "--devices");
  if (arguments.checks)
    options.checks = split(replace_all(lowercase(*arguments.checks), " ", ""), ',');
  if (arguments.path) {
    options.path = user_path(*arguments.path);
  } else if (const std::string path = stated_text({}, request.overrides, "load_parameters_path");
             !path.empty()) {
    options.path = user_path(path);
  }
  ForwardOptions& forward = options.forward;
  if (arguments.reference) {
    const Path reference = user_path(*arguments.reference);
    const bool is_golden = lowercase(reference.extension().string()) == ".jsonl";
    (is_golden ? forward.golden_logits : options.reference) = reference;
  }
  if (arguments.golden_logits) forward.golden_logits = user_path(*arguments.golden_logits);
  if (arguments.tokens) forward.tokens = parse_tokens(*arguments.tokens, "--tokens");
  if (arguments.max_kl_div) forward.max_kl = positive_number(*arguments.max_kl_div, "max_kl_div");
  forward.decode |= arguments.decode;
  forward.new_tokens =
      parse_count(arguments.max_tokens, "--max-tokens").value_or(forward.new_tokens);
}

void read_request(const ValidateArguments& arguments, Trigger& trigger, Notes& notes) {
  if (arguments.trigger) read_trigger(user_path(*arguments.trigger), trigger, notes);
  read_options(arguments, trigger.options, notes);
  if (arguments.trigger && trigger.options.path.empty())
    trigger.options.path = user_path(trigger.checkpoint);
}

void hand_over(const Report& report, const Path& file, const ShowReport& show, Notes& notes) {
  notes.flush();
  // A report that cannot be uploaded is at least shown.
  if (!file.empty() && !is_remote(file)) save_report(report, file);
  if (show) show(report);
  if (is_remote(file)) save_report(report, file);
}

}  // namespace

Report run_validation(const ValidateArguments& arguments, Notes& notes, const ShowReport& show) {
  Trigger trigger;
  Report report{"validate"};
  const Path file =
      report_path(arguments.report, {arguments.path, arguments.reference, arguments.trigger,
                                     arguments.merge, arguments.golden_logits, arguments.text});
  const auto upload = [&] {
    return arguments.trigger ? leave_trigger_report(trigger, report, notes) : "";
  };
  try {
    read_request(arguments, trigger, notes);
    report.run_name = trigger.run_name;
    report.path = trigger.options.path;
    for (const Path& path : {trigger.options.path, trigger.options.reference})
      explain_if_mistyped(path);
    validate(trigger.options, report, notes);
  } catch (const std::exception& error) {
    report.run_name = trigger.run_name;
    report_error(error, report, file, notes);
    if (const std::string failure = upload(); !failure.empty()) notes.warn(failure);
    // What was found before the machine failed still holds.
    if (!report.checks.empty() && dynamic_cast<const EnvironmentError*>(&error) != nullptr)
      hand_over(report, {}, show, notes);
    throw;
  }
  const std::string failure = upload();
  hand_over(report, file, show, notes);
  if (!failure.empty()) throw EnvironmentError(failure);
  return report;
}

Report run_diff(const DiffArguments& arguments, Notes& notes, const ShowReport& show) {
  const Path first = user_path(arguments.path.value_or(""));
  const Path second = user_path(arguments.reference.value_or(""));
  const Path file = report_path(arguments.report, {arguments.path, arguments.reference});
  Report report{"diff", first, second};
  try {
    for (const Path& path : {first, second}) explain_if_mistyped(path);
    const Resources resources = resources_of(arguments);
    const auto compare = arguments.changes ? diff_changes : diff;
    report = compare(first, second, checkpoint_request(arguments, notes), resources, notes);
  } catch (const std::exception& error) {
    report_error(error, report, file, notes);
    throw;
  }
  hand_over(report, file, show, notes);
  return report;
}

std::string measure_part(const ValidateArguments& arguments, const std::string& part,
                         Notes& notes) {
  if (arguments.merge) fail("--merge follows the parts, as a run of its own. Give it or --part.");
  const WorkShare share = parse_share(part, false);
  Trigger trigger;
  read_request(arguments, trigger, notes);
  return measure(trigger.options, {share.part, share.parts}, notes);
}

}  // namespace tensorferry
