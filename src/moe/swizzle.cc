#include "moe/swizzle.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "moe/swizzle.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorferry::moe::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Deals a tile's four quarters out in turn. On bytes that transposes 4 x 128, and on the 4-byte
// rows of 128 x 4 it is the swizzle.
template <typename T>
HWY_INLINE void interleave(const T* from, T* to) {
  constexpr size_t kQuarter = kTileBytes / sizeof(T) / 4;
  const hn::CappedTag<T, 16 / sizeof(T)> d;
  for (size_t i = 0; i < kQuarter; i += hn::Lanes(d)) {
    hn::StoreInterleaved4(hn::LoadU(d, from + i), hn::LoadU(d, from + kQuarter + i),
                          hn::LoadU(d, from + 2 * kQuarter + i),
                          hn::LoadU(d, from + 3 * kQuarter + i), d, to + 4 * i);
  }
}

template <typename T>
HWY_INLINE void deinterleave(const T* from, T* to) {
  constexpr size_t kQuarter = kTileBytes / sizeof(T) / 4;
  const hn::CappedTag<T, 16 / sizeof(T)> d;
  for (size_t i = 0; i < kQuarter; i += hn::Lanes(d)) {
    hn::Vec<decltype(d)> first, second, third, fourth;
    hn::LoadInterleaved4(d, from + 4 * i, first, second, third, fourth);
    hn::StoreU(first, d, to + i);
    hn::StoreU(second, d, to + kQuarter + i);
    hn::StoreU(third, d, to + 2 * kQuarter + i);
    hn::StoreU(fourth, d, to + 3 * kQuarter + i);
  }
}

struct Tile {
  uint32_t words[kTileLength];
  uint8_t* bytes() { return reinterpret_cast<uint8_t*>(words); }
};

// Where a tile is stored, and how much of it is not padding.
struct TilePlace {
  int64_t offset;
  int64_t rows;
  int64_t columns;
};

HWY_INLINE TilePlace place_of(ScaleMatrix matrix, int64_t down, int64_t across) {
  const int64_t number =
      matrix.colwise ? across * matrix.tiles_down() + down : down * matrix.tiles_across() + across;
  return {number * kTileBytes,
          std::min(matrix.tile_rows(), matrix.rows - down * matrix.tile_rows()),
          std::min(matrix.tile_columns(), matrix.columns - across * matrix.tile_columns())};
}

HWY_INLINE void copy_rows(const uint8_t* from, int64_t from_stride, uint8_t* to, int64_t to_stride,
                          TilePlace place) {
  for (int64_t row = 0; row < place.rows; ++row, from += from_stride, to += to_stride) {
    // With a constant size, the copy is one move.
    if (place.columns == kTileWidth) {
      std::memcpy(to, from, kTileWidth);
    } else {
      std::memcpy(to, from, place.columns);
    }
  }
}

void swizzle_tiles(const uint8_t* plain, ScaleMatrix matrix, int64_t strip, uint8_t* swizzled) {
  const int64_t width = matrix.tile_columns();
  for (int64_t across = 0; across < matrix.tiles_across(); ++across) {
    const TilePlace place = place_of(matrix, strip, across);
    Tile padded = {};
    Tile transposed;
    Tile stored;
    copy_rows(plain + across * width, matrix.columns, padded.bytes(), width, place);
    if (matrix.colwise) interleave(padded.bytes(), transposed.bytes());
    interleave(matrix.colwise ? transposed.words : padded.words, stored.words);
    std::memcpy(swizzled + place.offset, stored.words, kTileBytes);
  }
}

void unswizzle_tiles(const uint8_t* swizzled, ScaleMatrix matrix, int64_t strip, uint8_t* plain) {
  const int64_t width = matrix.tile_columns();
  for (int64_t across = 0; across < matrix.tiles_across(); ++across) {
    const TilePlace place = place_of(matrix, strip, across);
    Tile stored;
    Tile transposed;
    Tile padded;
    std::memcpy(stored.words, swizzled + place.offset, kTileBytes);
    deinterleave(stored.words, matrix.colwise ? transposed.words : padded.words);
    if (matrix.colwise) deinterleave(transposed.bytes(), padded.bytes());
    copy_rows(padded.bytes(), width, plain + across * width, matrix.columns, place);
  }
}

}  // namespace tensorferry::moe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorferry::moe {

HWY_EXPORT(swizzle_tiles);
HWY_EXPORT(unswizzle_tiles);

void swizzle_strip(const uint8_t* plain, ScaleMatrix matrix, int64_t strip, uint8_t* swizzled) {
  HWY_DYNAMIC_DISPATCH(swizzle_tiles)(plain, matrix, strip, swizzled);
}

void unswizzle_strip(const uint8_t* swizzled, ScaleMatrix matrix, int64_t strip, uint8_t* plain) {
  HWY_DYNAMIC_DISPATCH(unswizzle_tiles)(swizzled, matrix, strip, plain);
}

void swizzle(const uint8_t* plain, ScaleMatrix matrix, uint8_t* swizzled) {
  for (int64_t strip = 0; strip < matrix.tiles_down(); ++strip) {
    swizzle_strip(plain + strip * matrix.tile_rows() * matrix.columns, matrix, strip, swizzled);
  }
}

void unswizzle(const uint8_t* swizzled, ScaleMatrix matrix, uint8_t* plain) {
  for (int64_t strip = 0; strip < matrix.tiles_down(); ++strip) {
    unswizzle_strip(swizzled, matrix, strip, plain + strip * matrix.tile_rows() * matrix.columns);
  }
}

}  // namespace tensorferry::moe
#endif
