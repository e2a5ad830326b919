#pragma once

#include "config/settings.h"
#include "storage/file.h"

namespace tensorferry {

// The settings of a MaxText .yml file and of the files that it names as `base_config`. MaxText's
// own base.yml holds only defaults, so it need not exist.
Overrides read_config_file(const Path& file);

}  // namespace tensorferry
