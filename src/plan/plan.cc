#include "plan/plan.h"

#include <algorithm>
#include <numeric>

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

}  // namespace

int64_t Plan::output_bytes() const {
  int64_t bytes = 0;
  for (const OutputTensor& output : outputs) bytes += output.bytes();
  return bytes;
}

void choose_tiles(Plan& plan, Tiling tiling, int64_t tile_bytes) {
  postpone_rounding(plan);
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    OutputTensor& output = plan.outputs[i];
    int64_t widest = size_of(output.dtype);
    for (const Move& move : plan.moves[i]) {
      widest = std::max(widest, size_of(plan.sources[move.source].dtype));
    }
    const Move& first = plan.moves[i].front();
    output.tile = tiling == Tiling::kOutputOrder
                      ? contiguous_slab(output.shape, tile_bytes / widest)
                      : source_order_tile(output.shape, first, plan.sources[first.source],
                                          tile_bytes / widest);
  }
}

}  // namespace tensorferry
