#pragma once

#include "model/vision.h"

namespace tensorferry {

// The vision tower and projector of Qwen3.5.
const VisionTower& qwen_vision_tower();
// The same with deepstack, as Qwen3-VL and Qwen3-Omni have it.
const VisionTower& qwen_deepstack_tower();

}  // namespace tensorferry
