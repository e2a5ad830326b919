#include "base/json.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/console.h"
#include "model/family.h"
#include "model/presets.h"

namespace tensorferry {
namespace {

int list_models(const Arguments& arguments, Notes& /*notes*/) {
  std::vector<Strings> rows = {{"model", "family", "parameters", "supports"}};
  Json list = Json::array();
  for (const Preset& preset : presets()) {
    const Model model = model_from_settings(preset.settings());
    int64_t parameters = 0;
    for (const auto& [name, shape] : blueprint_of(weights_of(model), Side::kMaxText)) {
      parameters += element_count(shape);
    }
    const std::string& family = model.architecture.family->names().title;
    Strings supports = {"blueprint", "validate", "diff"};
    if (model.architecture.family->converts())
      supports.insert(supports.end(), {"convert", "trace", "forward"});
    rows.push_back({preset.name, family, format_count(parameters), join(supports, ", ")});
    list.push_back({{"name", preset.name},
                    {"family", family},
                    {"parameters", parameters},
                    {"supports", supports}});
  }
  print_result(arguments.has("--json") ? format_json({{"schema", 1}, {"models", list}})
                                       : format_table(rows));
  return 0;
}

}  // namespace

Command models_command() {
  return {"models",
          "List the MaxText models that are supported",
          "tensorferry models",
          {json_option()},
          false,
          list_models};
}

}  // namespace tensorferry
