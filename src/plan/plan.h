#pragma once

// This folder carries out a plan, which says from metadata alone how each output is made from the
// sources. It cuts the outputs into tiles, schedules the reads so that each chunk is decoded once
// within the memory budget, and delivers the tiles so that a run can resume or be shared.

#include <tensorferry/plan.h>

#include <vector>

#include "base/units.h"
#include "formats/tensor_writer.h"
#include "kernels/cast.h"
#include "steps/placement.h"

namespace tensorferry {

// The unit of work: large enough for the disk, small enough for the cache.
constexpr int64_t kTileBytes = 8 * kMiB;

enum class Tiling : uint8_t {
  kOutputOrder,  // Each tile is one run of the output, as safetensors needs.
  kSourceOrder,  // Each tile is one run of the source, for outputs that can have any chunks.
};

// Also settles the precision at which computed sources are read.
void choose_tiles(Plan& plan, Tiling tiling, int64_t tile_bytes = kTileBytes);

}  // namespace tensorferry
