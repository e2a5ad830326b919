#pragma once

#include "config/hf_config.h"
#include "formats/checkpoint.h"

namespace tensorferry {

// MaxText's own trainer saves its `lora` settings with each step. Tunix does not.
HfConfig recorded_lora_settings(const Checkpoint& checkpoint);

}  // namespace tensorferry
