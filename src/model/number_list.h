#pragma once

#include "base/shape.h"
#include "config/hf_config.h"
#include "config/settings/model_key.h"

namespace tensorferry {

// A setting or a member of config.json that lists small whole numbers, such as those of layers.
Shape read_number_list(const ModelSettings& settings, ModelKey key);
Shape read_number_list(const HfConfig& config, const std::string& key, const Shape& otherwise);

}  // namespace tensorferry
