#pragma once

#include "model/vision.h"

namespace tensorferry {

// Gemma 3's vision tower and projector.
const VisionTower& siglip_tower();
// The same without the projector that follows it.
void add_siglip_encoder(const Module& root, const VisionSpec& spec);

}  // namespace tensorferry
