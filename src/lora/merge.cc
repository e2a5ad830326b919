#include "lora/merge.h"

#include "base/error.h"
#include "base/units.h"
#include "kernels/low_rank.h"
#include "lora/update.h"
#include "plan/feed.h"

namespace tensorferry {
namespace {

constexpr int64_t kFloat = sizeof(float);
// Rows are merged this many elements at a time, to stay in the cache.
constexpr int64_t kBandElements = 128 * kKiB;

class MergedStorage : public TensorStorage,
                      public Overlay,
                      public std::enable_shared_from_this<MergedStorage> {
 public:
  MergedStorage(Tensor base, std::shared_ptr<const LoraUpdate> update, double scale, DType dtype)
      : base_(std::move(base)), update_(std::move(update)), scale_(scale), dtype_(dtype) {}

  double scale() const { return scale_; }
  std::shared_ptr<const MergedStorage> with(double scale, DType dtype) const {
    return std::make_shared<MergedStorage>(base_, update_, scale, dtype);
  }

  void require_present(Notes& notes) const override {
    base_.storage->require_present(notes);
    update_->require_present(notes);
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
    return 2 * count * kFloat + 3 * update_->factor_elements() * kFloat;
  }

  // Whole layers are the slowest axes of the result, so each is one packed matrix.
  View apply(const View& stored, Buffer& memory) const override {
    View result{memory.reserve(stored.box.count() * size_of(dtype_)), stored.box, stored.strides};
    int64_t stride = 1;
    for (const std::vector<size_t>* group :
         {&update_->columns(), &update_->rows(), &update_->stacking()}) {
      for (auto axis = group->rbegin(); axis != group->rend(); ++axis) {
        result.strides[*axis] = std::exchange(stride, stride * stored.box.size[*axis]);
      }
    }
    Box layers = stored.box;
    Box layer = stored.box;
    layers.size.assign(layers.rank(), 1);
    for (const size_t axis : update_->stacking()) std::swap(layers.size[axis], layer.size[axis]);
    std::byte* target = memory.data();
    do {
      merge_layer(stored.part(layer, size_of(base_.dtype)), target);
      target += layer.count() * size_of(dtype_);
    } while (advance(layer.start, layers));
    return result;
  }

 private:
  void merge_layer(const View& stored, std::byte* target) const {
    const auto [a, b, rank] = update_->operands(stored.box);
    const int64_t rows = std::ssize(a) / rank;
    const int64_t width = std::ssize(b) / rank;
    cast_into(stored, base_.dtype, target, dtype_);
    const int64_t band = std::max<int64_t>(16, kBandElements / width);
    std::vector<float> values(std::min(band, rows) * width);
    for (int64_t row = 0; row < rows; row += band) {
      const int64_t height = std::min(band, rows - row);
      std::byte* at = target + row * width * size_of(dtype_);
      widen(at, dtype_, values.data(), height * width);
      add_low_rank(values.data(), &a[row * rank], b.data(), height, width, rank,
                   static_cast<float>(scale_));
      cast(reinterpret_cast<std::byte*>(values.data()), DType::kFloat32, at, dtype_,
           height * width);
    }
  }

  Tensor base_;
  std::shared_ptr<const LoraUpdate> update_;
  double scale_;
  DType dtype_;
};

void require_plain_hf_matrix(const Weight& kernel, const WeightTree& base) {
  const Tensor* tensor = base.find(kernel.hf.name);
  if (is_whole_hf_matrix(kernel) && (tensor == nullptr || !tensor->storage->chunks().decoder))
    return;
  fail(
      "the LoRA factors of {} cannot be added to {} as it is stored. Import that model with "
      "`tensorferry convert`, and give the result as --base.",
      kernel.maxtext.name, base.checkpoint.path.string());
}

}  // namespace

void merge_adapter(KnownModel& known, const Adapter& adapter, Notes& notes) {
  if (adapter.empty()) return;
  const Side side = known.tree.side;
  const Model& model = adapter.model ? *adapter.model : known.model;
  std::map<std::string, std::shared_ptr<FactorPair>> pairs;
  for (const Weight& kernel : adapted_kernels(adapter, model)) {
    if (side == Side::kHf) require_plain_hf_matrix(kernel, known.tree);
    const WeightLocation& location = kernel.location(side);
    const auto found = known.tree.tensors.find(location.name);
    // Whoever checks the tree's shapes reports a kernel that is absent or does not fit.
    if (found == known.tree.tensors.end() || found->second.shape != location.shape) continue;
    Tensor& tensor = found->second;
    if (merged_scale(tensor) || !is_plain_float(tensor.dtype)) continue;
    std::shared_ptr<FactorPair>& pair = pairs[kernel.maxtext.name];
    if (!pair) pair = open_factors(adapter, lora_factors(model, kernel, adapter.rank));
    tensor.storage = std::make_shared<MergedStorage>(
        tensor, std::make_shared<LoraUpdate>(pair, kernel, side), adapter.scale(), tensor.dtype);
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
