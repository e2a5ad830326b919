#include "plan/lora_merge.h"

#include <mutex>

#include "base/error.h"
#include "base/units.h"
#include "kernels/low_rank.h"
#include "models/lora.h"
#include "plan/feed.h"

namespace tensorferry {
namespace {

constexpr int64_t kFloat = sizeof(float);
constexpr int64_t kShortestRun = 256;
// A stack of factors that is larger is decoded to scratch.
constexpr int64_t kHeldBytes = 256 * kKiB;
constexpr int64_t kSlabBytes = 2 * kMiB;
// Rows are merged this many elements at a time, to stay in the cache.
constexpr int64_t kBandElements = 128 * kKiB;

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

struct Factors {
  Factors(const Adapter& adapter, const Weight& kernel, const LoraFactors& described)
      : axes(kernel),
        rank(adapter.rank),
        a(adapter.factors.at(described.a.maxtext.name), described.a),
        b(adapter.factors.at(described.b.maxtext.name), described.b) {}

  KernelAxes axes;
  int64_t rank;
  FactorStack a;
  FactorStack b;
};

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

class MergedStorage : public TensorStorage,
                      public Overlay,
                      public std::enable_shared_from_this<MergedStorage> {
 public:
  MergedStorage(Tensor base, std::shared_ptr<Factors> factors, double scale, DType dtype)
      : base_(std::move(base)), factors_(std::move(factors)), scale_(scale), dtype_(dtype) {}

  double scale() const { return scale_; }
  std::shared_ptr<const MergedStorage> with(double scale, DType dtype) const {
    return std::make_shared<MergedStorage>(base_, factors_, scale, dtype);
  }

  void require_present(Notes& notes) const override {
    for (const Tensor* tensor : {&base_, &factors_->a.tensor(), &factors_->b.tensor()}) {
      tensor->storage->require_present(notes);
    }
  }

  bool has_remote_index() const override { return base_.storage->has_remote_index(); }

  ChunkTable chunks() const override {
    ChunkTable table = base_.storage->chunks();
    table.overlay = shared_from_this();
    return table;
  }

  std::shared_ptr<const TensorStorage> unrounded() const override {
    return size_of(dtype_) < kFloat ? with(scale_, DType::kFloat32) : nullptr;
  }

  int64_t working_bytes(int64_t count) const override {
    const int64_t matrices = factors_->a.matrix_elements() + factors_->b.matrix_elements();
    return 2 * count * kFloat + 3 * matrices * kFloat;
  }

  // Whole layers are the slowest axes of the result, so each is one packed matrix.
  View apply(const View& stored, Buffer& memory) const override {
    const KernelAxes& axes = factors_->axes;
    View result{memory.reserve(stored.box.count() * size_of(dtype_)), stored.box, stored.strides};
    int64_t stride = 1;
    for (const std::vector<size_t>* group : {&axes.outputs, &axes.inputs, &axes.stacking}) {
      for (auto axis = group->rbegin(); axis != group->rend(); ++axis) {
        result.strides[*axis] = std::exchange(stride, stride * stored.box.size[*axis]);
      }
    }
    Box layers = stored.box;
    Box layer = stored.box;
    layers.size.assign(layers.rank(), 1);
    for (const size_t axis : axes.stacking) std::swap(layers.size[axis], layer.size[axis]);
    std::byte* target = memory.data();
    do {
      merge_layer(stored.part(layer, size_of(base_.dtype)), target);
      target += layer.count() * size_of(dtype_);
    } while (advance(layer.start, layers));
    return result;
  }

 private:
  void merge_layer(const View& stored, std::byte* target) const {
    const KernelAxes& axes = factors_->axes;
    const int64_t rank = factors_->rank;
    const int64_t layer = flat_positions(stored.box, base_.shape, axes.stacking)[0];
    const Shape rows = flat_positions(stored.box, base_.shape, axes.inputs);
    const Shape columns = flat_positions(stored.box, base_.shape, axes.outputs);
    const std::vector<float> all_a = factors_->a.read(layer);
    const std::vector<float> all_b = factors_->b.read(layer);
    std::vector<float> a;
    std::vector<float> b;
    for (const int64_t row : rows) a.insert(a.end(), &all_a[row * rank], &all_a[row * rank] + rank);
    for (int64_t k = 0, width = std::ssize(all_b) / rank; k < rank; ++k) {
      for (const int64_t column : columns) b.push_back(all_b[k * width + column]);
    }

    cast_into(stored, base_.dtype, target, dtype_);
    const int64_t width = std::ssize(columns);
    const int64_t band = std::max<int64_t>(16, kBandElements / width);
    std::vector<float> values(std::min(band, std::ssize(rows)) * width);
    for (int64_t row = 0; row < std::ssize(rows); row += band) {
      const int64_t height = std::min(band, std::ssize(rows) - row);
      std::byte* at = target + row * width * size_of(dtype_);
      widen(at, dtype_, values.data(), height * width);
      add_low_rank(values.data(), &a[row * rank], b.data(), height, width, rank,
                   static_cast<float>(scale_));
      cast(reinterpret_cast<std::byte*>(values.data()), DType::kFloat32, at, dtype_,
           height * width);
    }
  }

  Tensor base_;
  std::shared_ptr<Factors> factors_;
  double scale_;
  DType dtype_;
};

}  // namespace

void merge_adapter(KnownModel& known, const Adapter& adapter, Notes& notes) {
  if (adapter.empty()) return;
  for (const Weight& kernel : adapted_kernels(adapter, known.model)) {
    const auto found = known.tree.tensors.find(kernel.maxtext.name);
    // Whoever checks the tree's shapes reports a kernel that is absent or does not fit.
    if (found == known.tree.tensors.end() || found->second.shape != kernel.maxtext.shape) continue;
    Tensor& tensor = found->second;
    if (merged_scale(tensor) || !is_plain_float(tensor.dtype)) continue;
    auto factors =
        std::make_shared<Factors>(adapter, kernel, lora_factors(known.model, kernel, adapter.rank));
    tensor.storage =
        std::make_shared<MergedStorage>(tensor, std::move(factors), adapter.scale(), tensor.dtype);
  }
  notes.say(fmt::format("merging LoRA factors of rank {} into {}, with a scale of {:g}.",
                        adapter.rank, count_of(adapter.factors.size() / 2, "kernel"),
                        adapter.scale()));
}

std::optional<double> merged_scale(const Tensor& tensor) {
  const auto* storage = dynamic_cast<const MergedStorage*>(tensor.storage.get());
  return storage == nullptr ? std::nullopt : std::optional(storage->scale());
}

Tensor merged_with_scale(const Tensor& tensor, double scale) {
  Tensor other = tensor;
  other.storage = dynamic_cast<const MergedStorage&>(*tensor.storage).with(scale, tensor.dtype);
  return other;
}

}  // namespace tensorferry
