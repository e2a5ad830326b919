#pragma once

#include <tensorferry/model_request.h>

#include <optional>

#include "base/dtype.h"
#include "model/presets.h"
#include "storage/file.h"

namespace tensorferry {

// The preset that `named` names, between a user's .yml and the overrides in `named`.
Settings settings_of(const Overrides& named, const Overrides& file = {});

// What makes MaxText tie the head as transformers does for this family.
Overrides tying_settings(const Settings& settings);

// model_name and the settings that differ from its preset.
Overrides differences_from_preset(const Settings& settings);

}  // namespace tensorferry
