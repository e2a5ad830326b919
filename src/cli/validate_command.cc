#include "cli/command.h"
#include "cli/console.h"
#include "commands/validate.h"
#include "report/render.h"
#include "validate/validate.h"

namespace tensorferry {
namespace {

ShowReport report_printer(const Arguments& arguments) {
  return [as_json = arguments.has("--json")](const Report& report) {
    as_json ? print_result(render_json(report)) : print_report(render_text(report));
  };
}

int print_validation(const Arguments& arguments, Notes& notes) {
  ValidateArguments given;
  arguments.read_into(given, "PATH");
  given.reference = arguments.value("--reference");
  given.report = arguments.value("--report");
  given.checks = arguments.value("--checks");
  given.trigger = arguments.value("--trigger");
  given.devices = arguments.value("--devices");
  given.tokens = arguments.value("--tokens");
  given.max_kl_div = arguments.value("--max-kl-div");
  given.golden_logits = arguments.value("--golden-logits");
  given.max_tokens = arguments.value("--max-tokens");
  given.merge = arguments.value("--merge");
  given.text = arguments.value("--text");
  given.tokenizer = arguments.value("--tokenizer");
  given.decode = arguments.has("--decode");
  if (const Given part = arguments.value("--part")) {
    print_result(measure_part(given, *part, notes));
    return 0;
  }
  return run_validation(given, notes, report_printer(arguments)).failed() ? 1 : 0;
}

int print_diff(const Arguments& arguments, Notes& notes) {
  DiffArguments given;
  arguments.read_into(given, "A");
  given.reference = arguments.value("B");
  given.report = arguments.value("--report");
  given.changes = arguments.has("--changes");
  return run_diff(given, notes, report_printer(arguments)).failed() ? 1 : 0;
}

Option report_option() { return {"--report", "FILE", "Also write .json, JUnit .xml or .html"}; }

}  // namespace

Command validate_command() {
  return {"validate",
          "Check a checkpoint, alone or against the model it came from",
          "tensorferry validate run/checkpoints\n"
          "tensorferry validate out/0/items --reference Qwen3-4B --report report.html",
          with_run_options(
              {{"PATH", kOptional,
                "The checkpoint. Leave it out to check only --model against the mesh"},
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
               {"--text", "FILE", "Also report each side's perplexity on this text, and --base's"},
               tokenizer_option(),
               {"--part", "I/N", "Do one machine's share, and print what it measured"},
               {"--merge", "FILE", "Make the report from what the parts printed"},
               json_option(),
               report_option(),
               memory_option(),
               threads_option()}),
          true,
          print_validation,
          "Only the weights are checked, and optimizer state is not read."};
}

Command diff_command() {
  return {"diff",
          "Compare every element of two checkpoints, across formats and layouts",
          "tensorferry diff out/0/items Qwen3-4B\n"
          "tensorferry diff run/checkpoints/200 run/checkpoints/100 --changes",
          with_run_options(
              {{"A", "", "The checkpoint to examine"},
               {"B", "", "What it should equal, or with --changes what it started from"},
               {"--changes", "", "Show how far training moved each weight, and exit with 0"},
               model_option(),
               json_option(),
               report_option(),
               memory_option(),
               threads_option()}),
          true,
          print_diff,
          "Only the weights are compared, and optimizer state is not read."};
}

}  // namespace tensorferry
