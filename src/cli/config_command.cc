#include "cli/config_command.h"

#include "cli/console.h"
#include "config/loader/config_file.h"
#include "config/settings/builtin.h"
#include "config/settings/value.h"
#include "report/config_report.h"
#include "report/render.h"
#include "run_check/planned_run.h"
#include "storage/location.h"

namespace tensorferry {
namespace {

ConfigRequest request_of(const Arguments& arguments) {
  ConfigRequest request{.words = arguments.words, .environment = process_environment()};
  Strings& words = request.words;
  if (!words.empty() && names_config_file(words[0])) {
    request.file = words[0];
    words.erase(words.begin());
  }
  if (arguments.has("--trainer")) request.trainer = parse_trainer(arguments.text("--trainer"));
  if (!arguments.has("--model")) return request;
  const std::string model = "model_name=" + spelled_model_name(arguments.text("--model"));
  for (const std::string& word : words) {
    if (word.starts_with("model_name=") && lowercase(word) != lowercase(model))
      fail("--model {} contradicts {}. Give one.", arguments.text("--model"), word);
  }
  // A word of the user's comes later and wins, since it is what MaxText will be given.
  words.insert(words.begin(), model);
  return request;
}

void refuse_violations(const Config& config) {
  Strings lines;
  for (const Violation& violation : broken_constraints(config))
    lines.push_back(fmt::format("{}. {}", violation.message, violation.fix));
  if (!lines.empty()) fail("{}", join(lines, "\n"));
}

void show(const Config& config, bool as_json, bool with_origins) {
  Json object = Json::object();
  std::string text;
  for (const std::string& key : config.values.own_keys()) {
    const Json value = is_secret(key) && is_truthy(config[key]) ? Json("(hidden)") : config[key];
    const std::string& origin = config.origins.at(key);
    if (as_json) {
      object[key] = with_origins ? Json{{"value", value}, {"origin", origin}} : value;
    } else {
      text += fmt::format("{}: {}{}\n", key, spell(value), with_origins ? "  # " + origin : "");
    }
  }
  print_result(hide_tokens(as_json ? format_json(object) : text));
}

int run_config(const Arguments& arguments, Notes& notes) {
  const std::string action = lowercase(arguments.text("ACTION"));
  if (action != "show" && action != "check")
    fail("'{}' is neither `show` nor `check`. Write one first, as in `config check run.yml`.",
         arguments.text("ACTION"));
  for (const std::string& other :
       action == "show" ? Strings{"--report", "--open-remote"} : Strings{"--origins"}) {
    if (arguments.has(other))
      fail("{} does not apply to `config {}`. Leave it out.", other, action);
  }
  const ConfigRequest request = request_of(arguments);
  std::optional<int64_t> devices;
  if (arguments.has("--devices")) devices = arguments.count("--devices", 1);

  if (action == "show") {
    const Config config = resolve(request, devices, notes);
    refuse_violations(config);
    show(config, arguments.has("--json"), arguments.has("--origins"));
    return 0;
  }
  const Report report = check_run(request, devices, arguments.has("--open-remote"), notes);
  if (arguments.has("--report")) save_report(report, user_path(arguments.text("--report")));
  arguments.has("--json") ? print_result(render_json(report))
                          : print_report(render_config_text(report));
  return report.failed() ? 1 : 0;
}

}  // namespace

Command config_command() {
  return {"config",
          "Show a MaxText run's settings, or check its mesh, remat, memory and checkpoint",
          "tensorferry config check run.yml --devices 256 ici_tensor_parallelism=4\n"
          "tensorferry config show run.yml --origins",
          {{"ACTION",
            "",
            "show or check; then a .yml file, if any, and the settings",
            {"show", "check"}},
           {"--trainer",
            "NAME",
            "pretrain, sft or rl (default: the one that the file is for)",
            {"pretrain", "sft", "rl"}},
           {"--devices", "N", "Devices of the run (default: the product of the mesh's axes)"},
           model_option(),
           {"--origins", "", "With show: say where each value came from"},
           {"--open-remote", "", "With check: open load_parameters_path in a bucket too"},
           {"--report", "PATH", "With check: also write a .json, .xml (JUnit) or .html report"},
           json_option()},
          true,
          run_config};
}

}  // namespace tensorferry
