#include "moe/mxfp8.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "base/threads.h"
#include "kernels/cast.h"
#include "moe/group_rules.h"

namespace tensorferry::moe {
namespace {

// In both directions, one strip of scale tiles covers this many rows of data.
constexpr int64_t kBandRows = kTileLength;
// Less work than this does not pay for starting a thread.
constexpr int64_t kElementsPerThread = 1 << 18;
// Threads that fault in one huge page wait for each other, so each takes a long run of output.
constexpr int64_t kElementsPerRun = 1 << 21;

struct Band {
  const ScaleLayout::Group* group;
  int64_t strip;
  BlockedMatrix matrix;
  int64_t start;  // Its first element.
};

void require_whole_blocks(const char* what, int64_t count) {
  if (count % kBlock != 0) {
    fail("expected the number of {} to be a multiple of {}, the block length, but it is {}.", what,
         kBlock, count);
  }
}

void require_scales(size_t size, const ScaleLayout& layout) {
  if (static_cast<int64_t>(size) < layout.bytes()) {
    fail(
        "the scale buffer is too short: expected at least {} bytes for {} scales of these rows, "
        "but it has {}. Check the group sizes and colwise.",
        layout.bytes(), layout.matrix().colwise ? "column-wise" : "row-wise", size);
  }
}

// Gives `work` each band, and room for the band's plain scales.
void for_each_band(const ScaleLayout& layout, int threads,
                   const std::function<void(const Band&, uint8_t*)>& work) {
  const BlockedMatrix& matrix = layout.matrix();
  if (matrix.size() == 0) return;
  threads = std::clamp<int64_t>(matrix.size() / kElementsPerThread, 1, std::max(threads, 1));
  const int64_t run_length = std::min(kElementsPerRun, matrix.size() / threads);

  std::vector<std::vector<Band>> runs;
  for (const ScaleLayout::Group& group : layout.groups()) {
    for (int64_t row = 0; row < group.rows; row += kBandRows) {
      const int64_t start = (group.first_row + row) * matrix.columns;
      if (runs.empty() || start - runs.back().front().start >= run_length) runs.emplace_back();
      runs.back().push_back({&group, row / kBandRows,
                             matrix.with_rows(std::min(kBandRows, group.rows - row)), start});
    }
  }
  parallel_for(threads, std::ssize(runs), [&](int64_t run, int) {
    std::vector<uint8_t> room(matrix.with_rows(std::min(kBandRows, matrix.rows)).scale_count());
    for (const Band& band : runs[run]) work(band, room.data());
  });
}

// A few rows at a time, so that the widened values stay in cache.
void widen_and_quantize(const std::byte* values, DType dtype, BlockedMatrix matrix, Format format,
                        uint8_t* data, uint8_t* scales) {
  const BlockedMatrix part = matrix.with_rows(matrix.colwise ? kBlock : 1);
  std::vector<float> wide(part.size());
  for (int64_t at = 0; at < matrix.size(); at += part.size()) {
    widen(values + at * size_of(dtype), dtype, wide.data(), part.size());
    quantize_blocks(wide.data(), part, format, data + at, scales + at / kBlock);
  }
}

}  // namespace

ScaleLayout::ScaleLayout(BlockedMatrix matrix, std::span<const int64_t> sizes, bool swizzled)
    : matrix_(matrix), swizzled_(swizzled) {
  if (!matrix.colwise) require_whole_blocks("columns", matrix.columns);
  int64_t row = 0;
  for (const int64_t size : sizes) {
    const BlockedMatrix part = matrix.with_rows(size);
    const ScaleMatrix scales = {part.scale_rows(), part.scale_columns(), matrix.colwise};
    groups_.push_back({row, scales, size, bytes_});
    row += size;
    bytes_ += swizzled ? scales.swizzled_bytes() : part.scale_count();
  }
}

ScaleLayout ScaleLayout::plain(BlockedMatrix matrix) {
  if (matrix.colwise) require_whole_blocks("rows", matrix.rows);
  return {matrix, {&matrix.rows, 1}, false};
}

ScaleLayout ScaleLayout::grouped(BlockedMatrix matrix, std::span<const int64_t> sizes) {
  checked_bytes({matrix.rows, matrix.columns}, sizeof(float), "the grouped tensor");
  const GroupRule rule = {matrix.colwise ? kBlock : 1, matrix.rows, false,
                          matrix.colwise ? "a column-wise block cannot span two groups"
                                         : "row-wise blocks take groups of any size"};
  if (const auto violation = find_violation(rule, sizes)) throw InputError(*violation);
  return {matrix, sizes, true};
}

int64_t ScaleLayout::worst_case_bytes() const {
  ScaleMatrix worst = {matrix_.scale_rows(), matrix_.scale_columns(), matrix_.colwise};
  worst.rows += (worst.tile_rows() - 1) * (std::ssize(groups_) - 1);
  return checked_bytes({worst.tiles_down(), worst.tiles_across()}, kTileBytes, "the scale buffer");
}

void quantize(const std::byte* values, DType dtype, const ScaleLayout& layout, Format format,
              uint8_t* data, std::span<uint8_t> scales, int threads) {
  require_scales(scales.size(), layout);
  for_each_band(layout, threads, [&](const Band& band, uint8_t* room) {
    const std::byte* from = values + band.start * size_of(dtype);
    uint8_t* plain = layout.swizzled() ? room : scales.data() + band.start / kBlock;
    if (dtype == DType::kFloat32) {
      quantize_blocks(reinterpret_cast<const float*>(from), band.matrix, format, data + band.start,
                      plain);
    } else {
      widen_and_quantize(from, dtype, band.matrix, format, data + band.start, plain);
    }
    if (layout.swizzled()) {
      swizzle_strip(plain, band.group->scales, band.strip, scales.data() + band.group->offset);
    }
  });
  std::fill(data + layout.used_rows() * layout.matrix().columns, data + layout.matrix().size(), 0);
}

void dequantize(const uint8_t* data, std::span<const uint8_t> scales, const ScaleLayout& layout,
                Format format, float* values, int threads) {
  require_scales(scales.size(), layout);
  for_each_band(layout, threads, [&](const Band& band, uint8_t* room) {
    if (layout.swizzled()) {
      unswizzle_strip(scales.data() + band.group->offset, band.group->scales, band.strip, room);
    }
    const uint8_t* plain = layout.swizzled() ? room : scales.data() + band.start / kBlock;
    dequantize_blocks(data + band.start, plain, band.matrix, format, values + band.start);
  });
  std::fill(values + layout.used_rows() * layout.matrix().columns, values + layout.matrix().size(),
            0.0F);
}

}  // namespace tensorferry::moe
