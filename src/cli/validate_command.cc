#include <ctime>

#include "base/error.h"
#include "base/interrupt.h"
#include "cli/command.h"
#include "cli/console.h"
#include "cli/convert_command.h"
#include "commands/mistyped_path.h"
#include "config/loader/config_file.h"
#include "forward/evaluation.h"
#include "model_files/companion_files.h"
#include "report/render.h"
#include "storage/location.h"
#include "storage/staged_output.h"
#include "validate/trigger.h"

namespace tensorferry {
namespace {

double positive_number(const std::string& text, const std::string& name) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  if (*end != '\0' || !(value > 0)) fail("{} must be a number above 0, not '{}'.", name, text);
  return value;
}

// The command line beats the trigger.
void read_options(Arguments arguments, ValidateOptions& options) {
  for (const std::string& word : arguments.words) {
    if (is_setting_word(word) || names_config_file(word) || !is_present(word)) continue;
    fail("{0} is a second path. To compare with it, write --reference {0}.", word);
  }
  arguments.take_word("max_kl_div", "--max-kl-div");
  arguments.take_word("golden_logits_path", "--golden-logits");
  ModelRequest request = arguments.request();
  request.overrides.merge(options.request.overrides);
  request.is_complete = arguments.has("--trigger");
  options.request = request;
  options.resources = arguments.resources();
  if (arguments.has("--merge")) options.measured = user_path(arguments.text("--merge"));
  if (arguments.has("--devices")) options.devices = arguments.count("--devices", 1);
  if (arguments.has("--checks"))
    options.checks = split(replace_all(lowercase(arguments.text("--checks")), " ", ""), ',');
  if (arguments.has("PATH")) {
    options.path = user_path(arguments.text("PATH"));
  } else if (const std::string path = stated_text({}, request.overrides, "load_parameters_path");
             !path.empty()) {
    options.path = user_path(path);
  }
  ForwardOptions& forward = options.forward;
  if (arguments.has("--reference")) {
    const Path reference = user_path(arguments.text("--reference"));
    const bool is_golden = lowercase(reference.extension().string()) == ".jsonl";
    (is_golden ? forward.golden_logits : options.reference) = reference;
  }
  if (arguments.has("--golden-logits"))
    forward.golden_logits = user_path(arguments.text("--golden-logits"));
  if (arguments.has("--tokens"))
    forward.tokens = parse_tokens(arguments.text("--tokens"), "--tokens");
  if (arguments.has("--max-kl-div"))
    forward.max_kl = positive_number(arguments.text("--max-kl-div"), "max_kl_div");
  forward.decode |= arguments.has("--decode");
  forward.new_tokens = arguments.count("--max-tokens", forward.new_tokens);
}

// Whether `file`, or what it links to, is the input or one of the model's own files in it.
bool is_part_of(const Path& file, const Path& input) {
  const Path real = real_path(file);
  for (const std::string& name : Strings{file.filename(), real.filename()}) {
    const bool is_models = is_one_of(name, {kHfConfigFile, kGenerationFile}) ||
                           contains(name, "token") || contains(name, ".index.");
    if (is_models && is_folder(input) && real_path(input / name) == real) return true;
  }
  return real == input;
}

// Checked before the run, so that a wrong name does not cost it.
Path report_path(const Arguments& arguments) {
  if (!arguments.has("--report")) return {};
  Path file = user_path(arguments.text("--report"));
  require_writable_kind(file);
  renderer_for(file);
  for (const char* input :
       {"PATH", "A", "B", "--reference", "--trigger", "--merge", "--golden-logits"}) {
    if (arguments.text(input).empty() ||
        (contains(arguments.text(input), "://") && !is_remote(file)))
      continue;
    if (is_part_of(file, real_path(user_path(arguments.text(input)))))
      fail("--report {} would overwrite an input. Choose another name.", file.string());
  }
  return file;
}

// Saves the report, or else gives the reason why not.
std::string failure_of(const std::function<void()>& save) {
  try {
    save();
    return "";
  } catch (const Interrupted&) {
    throw;
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

// Returns the error of an upload that failed.
std::string leave_trigger_report(const Trigger& trigger, Report report, Notes& notes) {
  if (report.run_name.empty()) report.run_name = "unknown_run";
  std::string name = report.run_name.substr(0, 100);
  for (char& c : name) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '-' && c != '.') c = '_';
  }
  const auto save_in = [&](const std::string& folder) {
    const Path place = user_path(folder);
    const std::string text = render_json(report);
    Path file;
    // Runs that end in one second take the next free ones, since readers parse this name.
    for (std::time_t time = std::time(nullptr); file.empty() || !publish_if_absent(file, text);
         ++time)
      file = place / fmt::format("report_{}_{}.json", name, time);
    notes.say("the report is in " + file.string());
  };
  const std::string& folder = trigger.report_folder;
  const std::string failure = folder.empty() ? "" : failure_of([&] { save_in(folder); });
  if (folder.empty() || !failure.empty()) save_in("reports");
  if (failure.empty()) return "";
  std::string message = "report_gcs_dir cannot be used, so the report stays here: " + failure;
  if (contains(folder, "://")) return message;
  notes.warn(message);
  return "";
}

// An earlier run's report must not pass for this one's.
void report_error(const std::exception& error, Report& report, const Path& file, Notes& notes) {
  report.error_message = hide_tokens(error.what());
  if (file.empty()) return;
  // The disk that ended the run may refuse the report too, which must not hide the first error.
  if (const std::string failure = failure_of([&] { save_report(report, file); }); !failure.empty())
    notes.warn(failure);
}

int show(const Report& report, const Path& file, const Arguments& arguments, Notes& notes) {
  print_notes(notes);
  // A report that cannot be uploaded is at least shown.
  if (!file.empty() && !is_remote(file)) save_report(report, file);
  arguments.has("--json") ? print_result(render_json(report)) : print_report(render_text(report));
  if (is_remote(file)) save_report(report, file);
  return report.failed() ? 1 : 0;
}

void read_request(const Arguments& arguments, Trigger& trigger, Notes& notes) {
  const bool triggered = arguments.has("--trigger");
  if (triggered) read_trigger(user_path(arguments.text("--trigger")), trigger, notes);
  read_options(arguments, trigger.options);
  if (triggered && trigger.options.path.empty())
    trigger.options.path = user_path(trigger.checkpoint);
}

// Verdicts and reports are left to the run that merges.
int run_part(const Arguments& arguments, Notes& notes) {
  if (arguments.has("--merge"))
    fail("--merge follows the parts, as a run of its own. Give it or --part.");
  const WorkShare share = share_from(arguments);
  Trigger trigger;
  read_request(arguments, trigger, notes);
  print_result(measure(trigger.options, {share.part, share.parts}, notes));
  return 0;
}

int run_validate(const Arguments& arguments, Notes& notes) {
  if (arguments.has("--part")) return run_part(arguments, notes);
  const bool triggered = arguments.has("--trigger");
  Trigger trigger;
  Report report{"validate"};
  const Path file = report_path(arguments);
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
    const std::string failure = triggered ? leave_trigger_report(trigger, report, notes) : "";
    if (!failure.empty()) notes.warn(failure);
    // What was found before the machine failed still holds.
    if (!report.checks.empty() && dynamic_cast<const EnvironmentError*>(&error) != nullptr)
      show(report, {}, arguments, notes);
    throw;
  }
  const std::string failure = triggered ? leave_trigger_report(trigger, report, notes) : "";
  const int status = show(report, file, arguments, notes);
  if (!failure.empty()) throw EnvironmentError(failure);
  return status;
}

int run_diff(const Arguments& arguments, Notes& notes) {
  const Path first = user_path(arguments.text("A"));
  const Path second = user_path(arguments.text("B"));
  const Path file = report_path(arguments);
  Report report{"diff", first, second};
  try {
    for (const Path& path : {first, second}) explain_if_mistyped(path);
    report = diff(first, second, arguments.request(), arguments.resources(), notes);
  } catch (const std::exception& error) {
    report_error(error, report, file, notes);
    throw;
  }
  return show(report, file, arguments, notes);
}

Option report_option() { return {"--report", "FILE", "Also write .json, JUnit .xml or .html"}; }

}  // namespace

Command validate_command() {
  return {"validate",
          "Check a checkpoint, alone or against the model it came from",
          "tensorferry validate run/checkpoints\n"
          "tensorferry validate out/0/items --reference Qwen3-4B --report report.html",
          with_run_options(
              {{"PATH", kOptional, "The checkpoint; without one, the blueprint is traced"},
               model_option(),
               {"--reference", "PATH", "The checkpoint that it should equal"},
               {"--checks", "LIST",
                "Of shapes,trace,values,config,compare,forward (default: the first three; all with "
                "--reference)",
                check_names()},
               {"--trigger", "FILE", "An Airflow trigger document"},
               {"--devices", "N", "The devices of the run, for the trace"},
               {"--tokens", "IDS", "The forward check's input (default: 512 drawn at random)"},
               {"--max-kl-div", "X", "Also require every token's KL divergence to be below this"},
               {"--golden-logits", "FILE", "Compare the logits with MaxText's golden .jsonl"},
               {"--decode", "", "Show both sides' greedy continuations"},
               {"--max-tokens", "N", "The length of those (default 16)"},
               {"--part", "I/N", "Do one machine's share, and print what it measured"},
               {"--merge", "FILE", "Make the report from what the parts printed"},
               json_option(),
               report_option(),
               memory_option(),
               threads_option()}),
          true,
          run_validate};
}

Command diff_command() {
  return {"diff",
          "Compare every element of two checkpoints, across formats and layouts",
          "tensorferry diff out/0/items Qwen3-4B",
          with_run_options({{"A", "", "The checkpoint to examine"},
                            {"B", "", "What it should equal"},
                            model_option(),
                            json_option(),
                            report_option(),
                            memory_option(),
                            threads_option()}),
          true,
          run_diff};
}

}  // namespace tensorferry
