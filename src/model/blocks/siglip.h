#pragma once

#include "model/vision.h"

namespace tensorferry {

// Gemma 3's vision tower and projector.
const VisionTower& siglip_tower();

}  // namespace tensorferry
