#include "cli/command.h"
#include "cli/console.h"
#include "commands/inspect.h"

namespace tensorferry {

Command inspect_command() {
  const auto run = [](const Arguments& arguments, Notes& notes) {
    CheckpointArguments given;
    arguments.read_into(given, "PATH");
    const Inspection found = run_inspection(given, notes);
    notes.flush();
    print_result(arguments.has("--json") ? format_inspection_json(found)
                                         : format_inspection(found));
    return 0;
  };
  return {
      "inspect",
      "Show a checkpoint's layout, steps, settings and tensors, from its metadata alone",
      "tensorferry inspect runs/my-run/checkpoints",
      with_run_options(
          {{"PATH", "", "An Orbax run, step or tree, a Hugging Face folder or a safetensors file"},
           model_option(),
           json_option()}),
      true,
      run};
}

}  // namespace tensorferry
