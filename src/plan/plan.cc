#include "plan/plan.h"

#include <algorithm>
#include <numeric>

#include "plan/computation.h"

namespace tensorferry {
namespace {

Shape stored_strides(const Tensor& tensor) {
  Shape strides = c_strides(tensor.shape);
  if (tensor.storage && tensor.storage->is_transposed()) {
    const size_t rows = strides.size() - 2;
    strides[rows] = 1;
    strides.back() = tensor.shape[rows];
  }
  return strides;
}

// A value that is computed must be rounded only once, at the end.
void postpone_rounding(Plan& plan) {
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    for (const Move& move : plan.moves[i]) {
      Tensor& source = plan.sources[move.source];
      if (source.dtype != plan.outputs[i].dtype || !move.arithmetic.is_none()) {
        source = unrounded(source);
      }
    }
  }
}

// Output axes from slowest to fastest in the source. Stacking axes come first.
std::vector<size_t> source_order(const Move& move, const Tensor& source) {
  const Shape block_strides = move.from.block_strides(move.block, stored_strides(source));
  Shape strides(move.to.axes.size(), INT64_MAX);
  for (size_t k = 0; k < strides.size(); ++k) {
    for (const size_t axis : move.to.axes[k])
      strides[k] = std::min(strides[k], block_strides[axis]);
  }
  std::vector<size_t> order(strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return strides[a] > strides[b]; });
  return order;
}

Shape source_order_tile(const Shape& shape, const Move& move, const Tensor& source, int64_t limit) {
  if (element_count(shape) <= limit / 8) return shape;
  const std::vector<size_t> order = source_order(move, source);
  Shape reordered;
  // One layer to a tile, so that a layer can be read back without its neighbours.
  for (const size_t axis : order) reordered.push_back(move.to.axes[axis].empty() ? 1 : shape[axis]);
  const Shape slab = contiguous_slab(reordered, limit);
  Shape tile(shape.size());
  for (size_t k = 0; k < order.size(); ++k) tile[order[k]] = slab[k];
  return tile;
}

// Grows the tile of a computed output to whole cells, and gives its other results theirs.
void tile_results(std::span<OutputTensor> results, Tiling tiling) {
  OutputTensor& first = results[0];
  const std::vector<Shape> cells = first.computation->cells();
  bool is_whole = false;
  for (size_t axis = 0; axis < first.tile.size(); ++axis) {
    int64_t step = 1;
    for (const Shape& cell : cells) step = std::lcm(step, cell[axis]);
    int64_t& extent = first.tile[axis];
    if (is_whole) extent = first.shape[axis];
    if (extent < first.shape[axis])
      extent = std::min(std::max(extent / step, int64_t{1}) * step, first.shape[axis]);
    is_whole |= tiling == Tiling::kOutputOrder && extent > 1;
  }
  for (size_t i = 1; i < cells.size(); ++i) {
    results[i].tile = first.tile;
    for (size_t axis = 0; axis < first.tile.size(); ++axis)
      results[i].tile[axis] = ceil_div(first.tile[axis], cells[i][axis]);
  }
}

}  // namespace

DType moved_dtype(const Plan& plan, size_t output) {
  if (!plan.outputs[output].computation) return plan.outputs[output].dtype;
  const auto is_copied = [&](const Move& move) {
    return plan.sources[move.source].dtype == DType::kBFloat16 && move.arithmetic.is_none();
  };
  return plan.earlier_sources.empty() && std::ranges::all_of(plan.moves[output], is_copied)
             ? DType::kBFloat16
             : DType::kFloat32;
}

int64_t Plan::output_bytes() const {
  int64_t bytes = 0;
  for (const OutputTensor& output : outputs) bytes += output.bytes();
  return bytes;
}

void choose_tiles(Plan& plan, Tiling tiling, int64_t tile_bytes) {
  postpone_rounding(plan);
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    OutputTensor& output = plan.outputs[i];
    if (count_results(plan, i) == 0) continue;
    int64_t widest = size_of(moved_dtype(plan, i));
    for (const Move& move : plan.moves[i]) {
      widest = std::max(widest, size_of(plan.sources[move.source].dtype));
    }
    const Move& first = plan.moves[i].front();
    output.tile = tiling == Tiling::kOutputOrder
                      ? contiguous_slab(output.shape, tile_bytes / widest)
                      : source_order_tile(output.shape, first, plan.sources[first.source],
                                          tile_bytes / widest);
    if (output.computation) tile_results(std::span(plan.outputs).subspan(i), tiling);
  }
}

}  // namespace tensorferry
