#include "cli/config_command.h"

#include "cli/console.h"
#include "commands/config.h"
#include "report/config_report.h"
#include "report/render.h"

namespace tensorferry {
namespace {

int run_config(const Arguments& arguments, Notes& notes) {
  const std::string action = lowercase(arguments.text("ACTION"));
  if (action != "show" && action != "check")
    fail("'{}' is neither `show` nor `check`. Write one first, as in `config check run.yml`.",
         arguments.text("ACTION"));
  ConfigArguments given;
  arguments.read_into(given);
  given.trainer = arguments.value("--trainer");
  given.devices = arguments.value("--devices");
  given.maxtext_version = arguments.value("--maxtext-version");
  given.origins = arguments.has("--origins");
  given.report = arguments.value("--report");
  given.open_remote = arguments.has("--open-remote");
  if (action == "show") {
    const ConfigForm form = arguments.has("--json") ? ConfigForm::kJson : ConfigForm::kYaml;
    print_result(show_config(given, form, notes));
    return 0;
  }
  const Report report = check_config(given, notes);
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
           {"--maxtext-version", "NAME", "e591f30 or 0.2.7 (default: the one in use)",
            maxtext_version_names()},
           {"--origins", "", "With show: say where each value came from"},
           {"--open-remote", "", "With check: open load_parameters_path in a bucket too"},
           {"--report", "PATH", "With check: also write a .json, .xml (JUnit) or .html report"},
           json_option()},
          true,
          run_config};
}

}  // namespace tensorferry
