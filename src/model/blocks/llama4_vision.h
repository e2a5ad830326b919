#pragma once

#include "model/vision.h"

namespace tensorferry {

const VisionTower& llama4_vision_tower();

}  // namespace tensorferry
