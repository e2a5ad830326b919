#include "commands/listings.h"

#include "base/json.h"
#include "model/blocks/fp8_scales.h"
#include "model/family.h"
#include "model/presets.h"
#include "validate/subject.h"

namespace tensorferry {

std::vector<ListedModel> list_models() {
  std::vector<ListedModel> models;
  for (const Preset& preset : listed_presets()) {
    const Model model = model_from_settings(preset.settings());
    int64_t parameters = 0;
    for (const auto& [name, shape] : blueprint_of(weights_with_fp8_scales(model), Side::kMaxText)) {
      parameters += element_count(shape);
    }
    const std::string& family = model.architecture.family->title;
    Strings supports = {"blueprint", "validate", "diff"};
    if (model.architecture.family->converts())
      supports.insert(supports.end(), {"convert", "trace", "forward"});
    models.push_back({preset.name, family, parameters, supports});
  }
  return models;
}

std::string format_models_json(const std::vector<ListedModel>& models) {
  Json list = Json::array();
  for (const ListedModel& model : models) {
    list.push_back({{"name", model.name},
                    {"family", model.family},
                    {"parameters", model.parameters},
                    {"supports", model.supports}});
  }
  return format_json({{"schema", 1}, {"models", list}});
}

BlueprintListing list_blueprint(const ModelArguments& arguments, Notes& notes) {
  const Settings settings = requested_settings(model_request(arguments, notes));
  const Model model = model_from_settings(settings);
  // Beside FP8 kernels, MaxText keeps the other weights in the type that it computes in.
  const bool is_fp8 = stores_fp8(model);
  const char* key = is_fp8 && has_fp8_weight_dtype(settings) ? "dtype" : "weight_dtype";
  const DType usual = parse_weight_dtype(settings.text(key), key);
  require_scannable(model);
  BlueprintListing blueprint{settings.text("model_name")};
  const OuterNames& names = model.architecture.family->maxtext.outer;
  // Lineage holds its parameters in a member of that name, which a tree is read without.
  const std::string root = settings.flag("use_lineage") ? "params.params." : "params.";
  const Blueprint all = blueprint_of(weights_with_fp8_scales(model), Side::kMaxText);
  for (const auto& [name, shape] : all) {
    DType dtype = usual;
    if (is_fp8 && all.contains(name + kFp8ScaleSuffix)) dtype = DType::kFloat8E4M3;
    if (is_fp8 && name.ends_with(kFp8ScaleSuffix) &&
        all.contains(name.substr(0, name.rfind(kFp8ScaleSuffix))))
      dtype = DType::kFloat32;
    blueprint.tensors.push_back({root + names.spelled(name), dtype, shape});
    blueprint.parameters += element_count(shape);
  }
  return blueprint;
}

std::string format_blueprint_json(const BlueprintListing& blueprint) {
  Json shapes = Json::object();
  for (const TensorInfo& tensor : blueprint.tensors)
    shapes[replace_all(tensor.name, ".", "-")] = tensor.shape;
  return format_json({{"schema", 1},
                      {"model", blueprint.model},
                      {"parameters", blueprint.parameters},
                      {"tensors", shapes}});
}

}  // namespace tensorferry
