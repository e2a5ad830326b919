#pragma once

#include <optional>

#include "config/hf_config.h"
#include "weight_tree/model_request.h"
#include "weight_tree/weight_tree.h"

namespace tensorferry {

// A checkpoint and the model that it is.
struct KnownModel {
  WeightTree tree;
  Model model;
  // False where the shapes give the family and sizes, but not which model it is.
  bool is_identified = true;
  std::optional<HfConfig> config;  // Its own, or the one recorded at import.
  Path files;                      // The folder of that config and the tokenizer, if any.
  std::optional<Tensor> tied_head_copy;
};

}  // namespace tensorferry
