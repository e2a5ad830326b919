#include "rollout/splice.h"

#include <algorithm>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace tensorferry {
namespace {

constexpr int64_t kStepBytes = 16;

// What one move adds to each row. Offsets and lengths are in bytes.
struct SplicedRun {
  int64_t offset = 0;
  int64_t length = 0;
  const std::byte* data = nullptr;  // For the output's first row.
  Shape strides;
};

bool spans_all_rows(const Move& move, const Shape& shape) {
  if (move.block.size() != shape.size() || !move.to.pitches.empty()) return false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (move.to.axes[axis].size() != 1 || move.to.axes[axis][0] != axis) return false;
    if (axis + 1 < shape.size() && move.block[axis] != shape[axis]) return false;
  }
  return true;
}

// Empty unless every move is one.
std::vector<SplicedRun> runs_of(const Plan& plan, size_t index,
                                const std::map<size_t, View>& sources) {
  const OutputTensor& output = plan.outputs[index];
  const int64_t size = size_of(output.dtype);
  std::vector<SplicedRun> runs;
  for (const Move& move : plan.moves[index]) {
    if (plan.sources[move.source].dtype != output.dtype || !move.arithmetic.is_none() ||
        !spans_all_rows(move, output.shape)) {
      return {};
    }
    const View& view = sources.at(move.source);
    SplicedRun run{move.to.origin.back() * size, move.block.back() * size,
                   view.data + offset_in(view.box, view.strides, move.from.origin) * size};
    run.strides = move.from.block_strides(move.block, view.strides);
    if (run.strides.back() != 1 || run.offset % kStepBytes != 0 || run.length % kStepBytes != 0) {
      return {};
    }
    runs.push_back(std::move(run));
  }
  std::sort(runs.begin(), runs.end(),
            [](const SplicedRun& a, const SplicedRun& b) { return a.offset < b.offset; });
  return runs;
}

// Memory is the limit, so x86-64's baseline will do. Elsewhere, cores stream long writes unasked.
#ifdef __SSE2__
void stream_copy(const std::byte* from, std::byte* to, int64_t bytes) {
#pragma GCC unroll 4
  for (int64_t at = 0; at < bytes; at += kStepBytes) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
  }
}

void stream_zeros(std::byte* to, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kStepBytes) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at), _mm_setzero_si128());
  }
}

void finish_streaming() { _mm_sfence(); }
#else
void stream_copy(const std::byte* from, std::byte* to, int64_t bytes) {
  std::memcpy(to, from, bytes);
}
void stream_zeros(std::byte* to, int64_t bytes) { std::memset(to, 0, bytes); }
void finish_streaming() {}
#endif

}  // namespace

bool splice_rows(const Plan& plan, const Tile& tile, const std::map<size_t, View>& sources,
                 std::byte* place) {
  const OutputTensor& output = plan.outputs[tile.output];
  if (output.shape.empty() || tile.box.size.back() != output.shape.back()) return false;
  const int64_t size = size_of(output.dtype);
  const int64_t row_bytes = output.shape.back() * size;
  if (row_bytes % kStepBytes != 0 || reinterpret_cast<uintptr_t>(place) % kStepBytes != 0) {
    return false;
  }
  const std::vector<SplicedRun> runs = runs_of(plan, tile.output, sources);
  if (runs.empty()) return false;

  const Box whole = Box::whole(output.shape);
  Box rows = tile.box;
  rows.size.back() = 1;
  Shape row = rows.start;
  do {
    int64_t done = 0;
    for (const SplicedRun& run : runs) {
      stream_zeros(place + done, run.offset - done);
      stream_copy(run.data + offset_in(whole, run.strides, row) * size, place + run.offset,
                  run.length);
      done = run.offset + run.length;
    }
    stream_zeros(place + done, row_bytes - done);
    place += row_bytes;
  } while (advance(row, rows));
  finish_streaming();
  return true;
}

}  // namespace tensorferry
