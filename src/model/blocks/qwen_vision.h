#pragma once

#include "model/vision.h"

namespace tensorferry {

// The vision tower and projector of Qwen3-VL, Qwen3-Omni and Qwen3.5.
const VisionTower& qwen_vision_tower();

}  // namespace tensorferry
