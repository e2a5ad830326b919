#include "base/units.h"
#include "cli/command.h"
#include "cli/console.h"
#include "commands/listings.h"

namespace tensorferry {
namespace {

int print_models(const Arguments& arguments, Notes& /*notes*/) {
  const std::vector<ListedModel> models = list_models();
  std::vector<Strings> rows = {{"model", "family", "parameters", "supports"}};
  for (const ListedModel& model : models)
    rows.push_back(
        {model.name, model.family, format_count(model.parameters), join(model.supports, ", ")});
  print_result(arguments.has("--json") ? format_models_json(models) : format_table(rows));
  return 0;
}

}  // namespace

Command models_command() {
  return {"models",
          "List the MaxText models that are supported",
          "tensorferry models",
          {json_option()},
          false,
          print_models};
}

}  // namespace tensorferry
