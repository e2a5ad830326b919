#include "lora/update.h"

#include <mutex>

#include "base/units.h"
#include "plan/feed.h"

namespace tensorferry {
namespace {

constexpr int64_t kShortestRun = 256;
// A stack of factors that is larger is decoded to scratch.
constexpr int64_t kHeldBytes = 256 * kKiB;
constexpr int64_t kSlabBytes = 2 * kMiB;

// Where each position of `box` along `axes` lies, once those axes of `shape` are flattened.
Shape flat_positions(const Box& box, const Shape& shape, const std::vector<size_t>& axes) {
  Shape positions = {0};
  for (const size_t axis : axes) {
    Shape longer;
    for (const int64_t outer : positions) {
      for (int64_t i = box.start[axis]; i < box.end(axis); ++i)
        longer.push_back(outer * shape[axis] + i);
    }
    positions = std::move(longer);
  }
  return positions;
}

// The same for each entry of the kernel's own block along `block_axes`, in that order.
Shape block_positions(const Weight& kernel, const std::vector<size_t>& axes,
                      const std::vector<size_t>& block_axes) {
  const WeightLocation& location = kernel.maxtext;
  Shape strides(location.shape.size(), 0);
  Shape positions = {0};
  int64_t stride = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    strides[*axis] = std::exchange(stride, stride * location.shape[*axis]);
    positions[0] += strides[*axis] * location.placement.origin[*axis];
  }
  const Shape steps = location.placement.block_strides(kernel.block, strides);
  for (const size_t axis : block_axes) {
    Shape longer;
    for (const int64_t outer : positions) {
      for (int64_t i = 0; i < kernel.block[axis]; ++i) longer.push_back(outer + i * steps[axis]);
    }
    positions = std::move(longer);
  }
  return positions;
}

// From a matrix in C order.
std::vector<float> rows_of(const std::vector<float>& matrix, int64_t width, const Shape& rows) {
  std::vector<float> values;
  for (const int64_t row : rows)
    values.insert(values.end(), &matrix[row * width], &matrix[row * width] + width);
  return values;
}

std::vector<float> columns_of(const std::vector<float>& matrix, int64_t height,
                              const Shape& columns) {
  std::vector<float> values;
  for (int64_t k = 0, width = std::ssize(matrix) / height; k < height; ++k) {
    for (const int64_t column : columns) values.push_back(matrix[k * width + column]);
  }
  return values;
}

std::vector<float> transposed(const std::vector<float>& matrix, int64_t height) {
  std::vector<float> values(matrix.size());
  const int64_t width = std::ssize(matrix) / height;
  for (int64_t i = 0; i < std::ssize(matrix); ++i)
    values[i % width * height + i / width] = matrix[i];
  return values;
}

}  // namespace

// One factor of each layer in a stack.
class FactorStack {
 public:
  FactorStack(Tensor tensor, const Weight& description) : tensor_(std::move(tensor)) {
    Shape matrix = tensor_.shape;
    for (size_t axis = 0; axis < matrix.size(); ++axis) {
      if (description.dims[axis].is_slot) matrix[axis] = 1;
    }
    layers_ = Grid(tensor_.shape, matrix);
  }

  const Tensor& tensor() const { return tensor_; }
  int64_t matrix_elements() const { return element_count(layers_.cell()); }

  std::vector<float> read(int64_t layer) {
    Workspace workspace;
    open(workspace);
    std::vector<float> values(matrix_elements());
    const View view = feed_->read(layer, workspace);
    cast_into(view, tensor_.dtype, reinterpret_cast<std::byte*>(values.data()), DType::kFloat32);
    return values;
  }

 private:
  void open(Workspace& workspace) {
    const std::lock_guard lock(mutex_);
    if (feed_) return;
    demand_ = {tensor_.storage->chunks(), {}};
    for (int64_t layer = 0; layer < layers_.size(); ++layer) {
      demand_.requests.push_back(demand_.table.to_stored(layers_.box(layer)));
    }
    if (layers_.size() == 1 || demand_.suits_direct(kShortestRun)) {
      feed_ = direct_feed(demand_);
      return;
    }
    std::unique_ptr<Feed> feed = demand_.decoded_bytes() <= kHeldBytes
                                     ? memory_feed(demand_)
                                     : scratch_feed(demand_, scratch_folder(), kSlabBytes);
    for (int64_t chunk = 0; chunk < demand_.table.grid.size(); ++chunk) {
      feed->stage(chunk, workspace, [](int64_t) {});
    }
    feed_ = std::move(feed);
  }

  Tensor tensor_;
  Grid layers_;
  std::mutex mutex_;
  Demand demand_;
  std::unique_ptr<Feed> feed_;
};

class FactorPair {
 public:
  FactorPair(const Adapter& adapter, const LoraFactors& described)
      : rank(adapter.rank),
        a(adapter.factors.at(described.a.maxtext.name), described.a),
        b(adapter.factors.at(described.b.maxtext.name), described.b) {}

  int64_t rank;
  FactorStack a;
  FactorStack b;
};

std::shared_ptr<FactorPair> open_factors(const Adapter& adapter, const LoraFactors& described) {
  return std::make_shared<FactorPair>(adapter, described);
}

LoraUpdate::LoraUpdate(std::shared_ptr<FactorPair> factors, Weight kernel, Side side)
    : factors_(std::move(factors)), kernel_(std::move(kernel)), side_(side), rows_{0}, columns_{1} {
  if (side == Side::kHf) return;
  const KernelAxes axes(kernel_);
  stacking_ = axes.stacking;
  rows_ = axes.inputs;
  columns_ = axes.outputs;
}

void LoraUpdate::require_present(Notes& notes) const {
  for (const FactorStack* stack : {&factors_->a, &factors_->b})
    stack->tensor().storage->require_present(notes);
}

int64_t LoraUpdate::factor_elements() const {
  return factors_->a.matrix_elements() + factors_->b.matrix_elements();
}

LoraUpdate::Operands LoraUpdate::operands(const Box& box) const {
  const int64_t rank = factors_->rank;
  if (side_ == Side::kMaxText) {
    const Shape& shape = kernel_.maxtext.shape;
    const int64_t layer = flat_positions(box, shape, stacking_)[0];
    return {rows_of(factors_->a.read(layer), rank, flat_positions(box, shape, rows_)),
            columns_of(factors_->b.read(layer), rank, flat_positions(box, shape, columns_)), rank};
  }
  // Hugging Face's matrix is the transpose, in its own order of outputs and without the fold.
  const KernelAxes axes(kernel_);
  const auto positions = [&](const std::vector<size_t>& along, size_t hf_axis) {
    const Shape all = block_positions(kernel_, along, kernel_.hf.placement.axes[hf_axis]);
    return Shape(all.begin() + box.start[hf_axis], all.begin() + box.end(hf_axis));
  };
  const int64_t layer = block_positions(kernel_, axes.stacking, {})[0];
  std::vector<float> b = columns_of(factors_->b.read(layer), rank, positions(axes.outputs, 0));
  round_through(DType::kFloat32, b.data(), std::ssize(b), kernel_.fold.to_hf);
  const std::vector<float> a = rows_of(factors_->a.read(layer), rank, positions(axes.inputs, 1));
  return {transposed(b, rank), transposed(a, box.size[1]), rank};
}

}  // namespace tensorferry
