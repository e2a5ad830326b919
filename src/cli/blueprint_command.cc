#include "cli/command.h"
#include "cli/console.h"
#include "commands/listings.h"
#include "inspect/tensor_table.h"

namespace tensorferry {
namespace {

int print_blueprint(const Arguments& arguments, Notes& notes) {
  ModelArguments given;
  arguments.read_into(given);
  const BlueprintListing blueprint = list_blueprint(given, notes);
  if (arguments.has("--json")) {
    print_result(format_blueprint_json(blueprint));
  } else {
    print_result(fmt::format("{}\n{} parameters in {}\n", format_tensor_table(blueprint.tensors),
                             format_grouped(blueprint.parameters),
                             count_of(blueprint.tensors.size(), "tensor")));
  }
  return 0;
}

}  // namespace

Command blueprint_command() {
  return {"blueprint",
          "List the parameters that MaxText builds for a model and its settings",
          "tensorferry blueprint --model llama3.1-8b scan_layers=false",
          {model_option(), json_option()},
          true,
          print_blueprint};
}

}  // namespace tensorferry
