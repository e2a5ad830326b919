#include "kernels/transpose.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/transpose.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorferry::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Real rows lie a power of two apart and fight for one cache set, so each block goes through
// small packed buffers, and every line of the big arrays is touched once.
constexpr size_t kBlockBytes = 128;

template <typename T>
HWY_INLINE void transpose_packed(const T* HWY_RESTRICT in, T* HWY_RESTRICT out) {
  constexpr size_t kSide = kBlockBytes / sizeof(T);
#if HWY_TARGET == HWY_SCALAR || HWY_HAVE_SCALABLE || (HWY_TARGET & (HWY_SVE_256 | HWY_SVE2_128))
  // Vectors of these targets cannot be held in arrays, or have no upper half.
  for (size_t i = 0; i < kSide; ++i) {
    for (size_t j = 0; j < kSide; ++j) out[j * kSide + i] = in[i * kSide + j];
  }
#else
  constexpr size_t kLanes = 16 / sizeof(T);
  const hn::Full128<T> half;
#if HWY_MAX_BYTES >= 32
  // Shuffles keep to their 128 bits, so a wider vector takes two blocks, one above the other.
  const hn::Twice<decltype(half)> d;
#else
  const auto d = half;
#endif
  for (size_t i = 0; i < kSide; i += hn::Lanes(d)) {
    for (size_t j = 0; j < kSide; j += kLanes) {
      hn::Vec<decltype(d)> rows[kLanes];
      hn::Vec<decltype(d)> next[kLanes];
#pragma GCC unroll 16
      for (size_t k = 0; k < kLanes; ++k) {
        const T* row = in + (i + k) * kSide + j;
#if HWY_MAX_BYTES >= 32
        rows[k] = hn::Combine(d, hn::Load(half, row + kLanes * kSide), hn::Load(half, row));
#else
        rows[k] = hn::Load(d, row);
#endif
      }
      // log2(kLanes) perfect shuffles are a transposition.
#pragma GCC unroll 4
      for (size_t round = 1; round < kLanes; round *= 2) {
#pragma GCC unroll 8
        for (size_t k = 0; k < kLanes / 2; ++k) {
          next[2 * k] = hn::InterleaveLower(d, rows[k], rows[k + kLanes / 2]);
          next[2 * k + 1] = hn::InterleaveUpper(d, rows[k], rows[k + kLanes / 2]);
        }
#pragma GCC unroll 16
        for (size_t k = 0; k < kLanes; ++k) rows[k] = next[k];
      }
#pragma GCC unroll 16
      for (size_t k = 0; k < kLanes; ++k) hn::Store(rows[k], d, out + (j + k) * kSide + i);
    }
  }
#endif
}

HWY_INLINE void copy_row(void* HWY_RESTRICT to, const void* HWY_RESTRICT from, size_t bytes) {
  if (bytes != kBlockBytes) {
    std::memcpy(to, from, bytes);
    return;
  }
  const hn::CappedTag<uint8_t, kBlockBytes> d;
  for (size_t at = 0; at < kBlockBytes; at += hn::Lanes(d)) {
    hn::StoreU(hn::LoadU(d, static_cast<const uint8_t*>(from) + at), d,
               static_cast<uint8_t*>(to) + at);
  }
}

template <typename T>
void transpose_blocks(const std::byte* source, std::span<const int64_t> source_rows,
                      std::byte* target, std::span<const int64_t> target_rows) {
  constexpr size_t kSide = kBlockBytes / sizeof(T);
  alignas(64) T in[kSide * kSide] = {};
  alignas(64) T out[kSide * kSide];
  for (size_t i = 0; i < source_rows.size(); i += kSide) {
    const size_t height = std::min(kSide, source_rows.size() - i);
    for (size_t j = 0; j < target_rows.size(); j += kSide) {
      const size_t width = std::min(kSide, target_rows.size() - j);
      for (size_t k = 0; k < height; ++k) {
        const std::byte* row = source + source_rows[i + k] + j * sizeof(T);
        __builtin_prefetch(row + 2 * kBlockBytes, 0, 2);
        __builtin_prefetch(row + 2 * kBlockBytes + 64, 0, 2);
        copy_row(in + k * kSide, row, width * sizeof(T));
      }
      transpose_packed(in, out);
      for (size_t k = 0; k < width; ++k) {
        copy_row(target + target_rows[j + k] + i * sizeof(T), out + k * kSide, height * sizeof(T));
      }
    }
  }
}

void transpose_any(const std::byte* source, std::span<const int64_t> source_rows, std::byte* target,
                   std::span<const int64_t> target_rows, int64_t element_size) {
  switch (element_size) {
    case 1:
      return transpose_blocks<uint8_t>(source, source_rows, target, target_rows);
    case 2:
      return transpose_blocks<uint16_t>(source, source_rows, target, target_rows);
    case 4:
      return transpose_blocks<uint32_t>(source, source_rows, target, target_rows);
    default:
      return transpose_blocks<uint64_t>(source, source_rows, target, target_rows);
  }
}

}  // namespace tensorferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorferry {

HWY_EXPORT(transpose_any);

void transpose(const std::byte* source, std::span<const int64_t> source_rows, std::byte* target,
               std::span<const int64_t> target_rows, int64_t element_size) {
  HWY_DYNAMIC_DISPATCH(transpose_any)(source, source_rows, target, target_rows, element_size);
}

}  // namespace tensorferry
#endif
