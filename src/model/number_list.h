#pragma once

#include "base/shape.h"
#include "config/hf_config.h"
#include "config/settings/model_key.h"

namespace tensorferry {

// A setting that lists whole numbers from 0 up, such as those of layers.
Shape number_list(const ModelSettings& settings, ModelKey key);
// The same for a member of config.json.
Shape number_list(const HfConfig& config, const std::string& key, const Shape& otherwise);

// A setting that counts the layers of a part of a model. It refuses more than a model has.
int64_t number_of_layers(const ModelSettings& settings, ModelKey key);

// Where a list has this number, or -1.
int64_t place_in_list(const Shape& list, int64_t number);

}  // namespace tensorferry
