#pragma once

#include "model/vision.h"

namespace tensorferry {

// Gemma 4's vision tower and projector, as the 26B and 31B models have them.
const VisionTower& gemma4_vision_tower();

}  // namespace tensorferry
