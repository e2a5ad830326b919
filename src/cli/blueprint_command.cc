#include "base/json.h"
#include "cli/command.h"
#include "cli/console.h"
#include "inspect/tensor_table.h"
#include "model/family.h"
#include "validate/subject.h"

namespace tensorferry {
namespace {

int print_blueprint(const Arguments& arguments, Notes& /*notes*/) {
  const Settings settings = requested_settings(arguments.request());
  const DType dtype = parse_weight_dtype(settings.text("weight_dtype"), "weight_dtype");
  const Model model = model_from_settings(settings);
  require_scannable(model);
  std::vector<TensorInfo> tensors;
  Json shapes = Json::object();
  int64_t parameters = 0;
  for (const auto& [name, shape] : blueprint_of(weights_of(model), Side::kMaxText)) {
    tensors.push_back({"params." + name, dtype, shape});
    shapes["params-" + replace_all(name, ".", "-")] = shape;
    parameters += element_count(shape);
  }
  if (arguments.has("--json")) {
    print_result(format_json({{"schema", 1},
                              {"model", settings.text("model_name")},
                              {"parameters", parameters},
                              {"tensors", shapes}}));
  } else {
    print_result(fmt::format("{}\n{} parameters in {}\n", format_tensor_table(tensors),
                             format_grouped(parameters), count_of(tensors.size(), "tensor")));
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
