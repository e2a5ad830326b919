#pragma once

#include "model/family.h"

namespace tensorferry {

// What Qwen3-VL adds to a text model: a tower with deepstack, and mRoPE.

// These follow the text model's own functions.
void write_maxtext_qwen3_vl(const Architecture& architecture, SettingsWriter& out);
void read_hf_qwen3_vl(const HfConfig& config, Architecture& architecture);

// The text model's family with the tower's traits.
Family with_qwen3_vl_tower(Family family);

}  // namespace tensorferry
