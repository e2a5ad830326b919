#include "compare/arrangements.h"

#include <algorithm>
#include <numeric>

namespace tensorferry {
namespace {

Explanation rope_order(const char* how) {
  return {
      "rotary-order", std::string("has the wrong RoPE order: ") + how,
      "MaxText wants pairs only when the model's name or rope_type starts with llama3.1. Convert "
      "again under the name that you train with."};
}

Explanation transposed() {
  return {"transposed", "is transposed", "Convert again; a square matrix needs transposing too."};
}

Explanation axis_order() {
  return {"axis-order",
          "has its axes in the wrong order: it was reshaped where it had to be transposed",
          "Convert again, moving the axes before reshaping."};
}

// The block's extents in the subject's order.
Shape subject_extents(const Pair& pair) {
  Shape extents;
  for (const std::vector<size_t>& group : pair.subject.placement.axes) {
    for (const size_t axis : group) extents.push_back(pair.block[axis]);
  }
  return extents;
}

void add_rope_orders(const Pair& pair, std::vector<Arrangement>& all) {
  const int64_t head = pair.head_dim;
  const int64_t inner = pair.inputs > 0 && !pair.inputs_first ? pair.inputs : 1;
  for (const int64_t rows : {int64_t{2}, head / 2, int64_t{4}, head / 4}) {
    if (rows < 2 || head % rows != 0 || rows == head) continue;
    const char* how =
        rows == 2 || rows == head / 2 ? "halves and pairs are exchanged" : "it was reordered twice";
    all.push_back(
        {{pair.count() / head / inner, rows, head / rows, inner}, {0, 2, 1, 3}, rope_order(how)});
  }
}

void add_axis_orders(const Pair& pair, std::vector<Arrangement>& all) {
  const int64_t outputs = pair.count() / pair.inputs;
  const bool square = outputs == pair.inputs;
  all.push_back({{pair.inputs, outputs}, {1, 0}, square ? transposed() : axis_order()});
  all.push_back({{outputs, pair.inputs}, {1, 0}, axis_order()});
  if (square && pair.head_dim > 0 && pair.inputs_first) {
    // Transposed before the RoPE reorder, or with neither done.
    const int64_t heads = outputs / pair.head_dim;
    const int64_t half = pair.head_dim / 2;
    all.push_back({{heads, 2, half, heads, half, 2}, {3, 5, 4, 0, 2, 1}, transposed()});
    all.push_back({{pair.inputs, heads, half, 2}, {1, 3, 2, 0}, transposed()});
  }
  Shape extents = subject_extents(pair);
  std::vector<Shape> views = {extents};
  if (pair.head_dim > 0) {
    const int64_t heads = outputs / pair.head_dim;
    views.push_back(pair.inputs_first ? Shape{pair.inputs, heads, pair.head_dim}
                                      : Shape{heads, pair.head_dim, pair.inputs});
  }
  for (const Shape& view : views) {
    std::vector<size_t> order(view.size());
    std::iota(order.begin(), order.end(), 0);
    while (std::next_permutation(order.begin(), order.end())) {
      all.push_back({view, order, axis_order()});
      // The other way to go wrong: reshaped to the wrong extents first, and transposed into place.
      Shape reshaped(view.size());
      for (size_t k = 0; k < order.size(); ++k) reshaped[order[k]] = view[k];
      all.push_back({reshaped, order, axis_order()});
    }
  }
}

}  // namespace

int64_t Arrangement::source_of(int64_t position) const {
  const Shape strides = c_strides(shape);
  int64_t source = 0;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    source += position % shape[*axis] * strides[*axis];
    position /= shape[*axis];
  }
  return source;
}

std::vector<Arrangement> arrangements_of(const Pair& pair) {
  std::vector<Arrangement> all = {{{pair.count()}, {0}, {}}};
  if (pair.head_dim > 0) add_rope_orders(pair, all);
  if (pair.inputs > 0) add_axis_orders(pair, all);
  return all;
}

}  // namespace tensorferry
