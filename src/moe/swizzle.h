#pragma once

#include <cstdint>

#include "base/shape.h"

// The order in which tensor cores read scales: tiles of 128 x 4, with rows r, r + 32, r + 64 and
// r + 96 side by side. Column-wise scales are transposed first.
namespace tensorferry::moe {

constexpr int64_t kTileLength = 128;
constexpr int64_t kTileWidth = 4;
constexpr int64_t kTileBytes = kTileLength * kTileWidth;

// Plain scales in C order, not padded.
struct ScaleMatrix {
  int64_t rows = 0;
  int64_t columns = 0;
  bool colwise = false;

  int64_t tile_rows() const { return colwise ? kTileWidth : kTileLength; }
  int64_t tile_columns() const { return colwise ? kTileLength : kTileWidth; }
  int64_t tiles_down() const { return ceil_div(rows, tile_rows()); }
  int64_t tiles_across() const { return ceil_div(columns, tile_columns()); }
  int64_t swizzled_bytes() const { return tiles_down() * tiles_across() * kTileBytes; }
};

// Each moves strip `strip`, one tile high, whose rows start at `plain`. `swizzled` is the whole
// matrix. Padding is written as zeros, and ignored when read.
void swizzle_strip(const uint8_t* plain, ScaleMatrix matrix, int64_t strip, uint8_t* swizzled);
void unswizzle_strip(const uint8_t* swizzled, ScaleMatrix matrix, int64_t strip, uint8_t* plain);

void swizzle(const uint8_t* plain, ScaleMatrix matrix, uint8_t* swizzled);
void unswizzle(const uint8_t* swizzled, ScaleMatrix matrix, uint8_t* plain);

}  // namespace tensorferry::moe
