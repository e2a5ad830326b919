#pragma once

#include "commands/arguments.h"
#include "formats/tensor.h"

namespace tensorferry {

// One of MaxText's models, and the commands that support it.
struct ListedModel {
  std::string name;
  std::string family;
  int64_t parameters = 0;
  Strings supports;
};

std::vector<ListedModel> list_models();
std::string format_models_json(const std::vector<ListedModel>& models);

// The parameters that MaxText builds for a model and its settings.
struct BlueprintListing {
  std::string model;
  std::vector<TensorInfo> tensors;
  int64_t parameters = 0;
};

BlueprintListing list_blueprint(const ModelArguments& arguments, Notes& notes);
std::string format_blueprint_json(const BlueprintListing& blueprint);

}  // namespace tensorferry
