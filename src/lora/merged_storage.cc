#include "lora/merged_storage.h"

#include <algorithm>

#include "base/units.h"
#include "formats/read_box.h"
#include "kernels/low_rank.h"
#include "plan/feed.h"

namespace tensorferry {
namespace {

constexpr int64_t kFloat = sizeof(float);
// Rows are merged this many elements at a time, to stay in the cache.
constexpr int64_t kBandElements = 64 * kKiB;

// A part of one weight, within a box of its tensor that lies in memory.
struct Patch {
  std::byte* data;
  DType dtype;
  Box part;       // In the block's axes.
  int64_t first;  // Where the block's start would be, which may be outside the box.
  Shape strides;  // Of the block's axes.
};

// A patch as matrices in memory. Its fastest axes are the columns, as far as one factor has them.
// The other factor's axes are the rows, and the rest of the first's count the matrices.
struct MatrixAxes {
  MatrixAxes(const Patch& patch, const LoraUpdate& update) {
    std::vector<size_t> axes;
    for (size_t axis = 0; axis < patch.part.rank(); ++axis) {
      if (update.a.block[axis] > 1 || update.b.block[axis] > 1) axes.push_back(axis);
    }
    std::sort(axes.begin(), axes.end(),
              [&](size_t x, size_t y) { return patch.strides[x] < patch.strides[y]; });
    b_has_columns = axes.empty() || update.b.block[axes[0]] > 1;
    for (const size_t axis : axes) {
      const bool is_row = (update.b.block[axis] > 1) != b_has_columns;
      std::vector<size_t>& group = is_row ? rows : rows.empty() ? columns : matrices;
      group.insert(group.begin(), axis);
    }
  }

  bool b_has_columns;
  std::vector<size_t> matrices;
  std::vector<size_t> rows;
  std::vector<size_t> columns;
};

// Rows start at `starts`, and are rounded once.
void add_to_rows(const Patch& patch, const Shape& starts, const std::vector<float>& left,
                 const std::vector<float>& right, int64_t rank, float scale) {
  const int64_t width = std::ssize(right) / rank;
  const int64_t band = std::max<int64_t>(16, kBandElements / width);
  std::vector<float> values(std::min(band, std::ssize(starts)) * width);
  for (int64_t top = 0; top < std::ssize(starts); top += band) {
    const int64_t height = std::min(band, std::ssize(starts) - top);
    const auto stored = [&](int64_t row) {
      return patch.data + starts[top + row] * size_of(patch.dtype);
    };
    for (int64_t row = 0; row < height; ++row)
      widen(stored(row), patch.dtype, &values[row * width], width);
    add_low_rank(values.data(), &left[top * rank], right.data(), height, width, rank, scale);
    for (int64_t row = 0; row < height; ++row) {
      cast(reinterpret_cast<std::byte*>(&values[row * width]), DType::kFloat32, stored(row),
           patch.dtype, width);
    }
  }
}

void add_update(const Patch& patch, const TensorChanges::Added& added, FactorReader& reader,
                double strength) {
  const LoraUpdate& update = added.update;
  const MatrixAxes axes(patch, update);
  const FactorReader::Values a(reader, update.a, added.a);
  const FactorReader::Values b(reader, update.b, added.b);
  const FactorReader::Values& of_rows = axes.b_has_columns ? a : b;
  const FactorReader::Values& of_columns = axes.b_has_columns ? b : a;
  const int64_t rank = update.a.rank();

  const Shape rows = offsets_along(patch.part, axes.rows, of_rows.strides());
  std::vector<float> left(rows.size() * rank);
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    for (int64_t k = 0; k < rank; ++k)
      left[i * rank + k] = of_rows.data()[rows[i] + k * of_rows.strides().back()];
  }
  if (!axes.b_has_columns)
    round_through(DType::kFloat32, left.data(), std::ssize(left), added.fold);

  // What lies between the columns belongs to other weights, and has zeros added to it.
  const Shape places = offsets_along(patch.part, axes.columns, patch.strides);
  const int64_t width = places.back() - places[0] + 1;
  const Shape matrices = offsets_along(patch.part, axes.matrices, patch.strides, patch.first);
  const Shape in_factor = offsets_along(patch.part, axes.matrices, of_columns.strides());
  std::vector<float> right(rank * width);
  for (size_t matrix = 0; matrix < matrices.size(); ++matrix) {
    const Shape columns =
        offsets_along(patch.part, axes.columns, of_columns.strides(), in_factor[matrix]);
    for (int64_t k = 0; k < rank; ++k) {
      const float* from = of_columns.data() + k * of_columns.strides().back();
      for (size_t j = 0; j < columns.size(); ++j)
        right[k * width + places[j] - places[0]] = from[columns[j]];
    }
    if (axes.b_has_columns)
      round_through(DType::kFloat32, right.data(), std::ssize(right), added.fold);
    add_to_rows(patch,
                offsets_along(patch.part, axes.rows, patch.strides, matrices[matrix] + places[0]),
                left, right, rank, static_cast<float>(update.scale * strength));
  }
}

void replace(const Patch& patch, const TensorChanges::Replaced& replaced) {
  const Tensor& saved = replaced.with.tensor;
  const Placement& placement = replaced.with.placement;
  const Box box = placement.bounds(replaced.block, patch.part);
  Buffer stored;
  Notes unheard;
  read_box(saved, box, stored.reserve(box.count() * size_of(saved.dtype)), 1, unheard);
  Buffer values;
  values.reserve(box.count() * kFloat);
  cast(stored.data(), saved.dtype, values.data(), DType::kFloat32, box.count(),
       replaced.with.to_hf);
  cast(values.data(), DType::kFloat32, stored.reserve(box.count() * size_of(patch.dtype)),
       patch.dtype, box.count(), replaced.fold);
  const int64_t start =
      patch.first + offset_in(Box::whole(replaced.block), patch.strides, patch.part.start);
  strided_copy(patch.part.size, stored.data(),
               placement.block_strides(replaced.block, c_strides(box.size)),
               patch.data + start * size_of(patch.dtype), patch.strides, size_of(patch.dtype));
}

// It lies in the order of the tensor that replaces it, so that tiles are runs of that one.
class ZeroStorage : public TensorStorage {
 public:
  ZeroStorage(TensorInfo info, bool is_transposed)
      : info_(std::move(info)), is_transposed_(is_transposed) {}

  void require_present(Notes& /*notes*/) const override {}
  bool is_transposed() const override { return is_transposed_; }

  ChunkTable chunks() const override {
    TensorInfo stored = info_;
    if (is_transposed_) std::swap(stored.shape[0], stored.shape[1]);
    ChunkTable table = plain_tensor(stored, {}).storage->chunks();
    if (is_transposed_) std::swap(table.order[0], table.order[1]);
    return table;
  }

 private:
  TensorInfo info_;
  bool is_transposed_;
};

class MergedStorage : public TensorStorage, public std::enable_shared_from_this<MergedStorage> {
 public:
  MergedStorage(Tensor base, std::shared_ptr<const TensorChanges> changes, double strength,
                DType dtype)
      : base_(std::move(base)), changes_(std::move(changes)), strength_(strength), dtype_(dtype) {}

  std::optional<double> scale() const {
    if (changes_->added.empty()) return std::nullopt;
    return strength_ * changes_->added[0].update.scale;
  }

  std::shared_ptr<const MergedStorage> with_scale(double scale) const {
    const double own = changes_->added.at(0).update.scale;
    return std::make_shared<MergedStorage>(base_, changes_, own == 0 ? 0 : scale / own, dtype_);
  }

  void require_present(Notes& notes) const override {
    base_.storage->require_present(notes);
    std::set<const TensorStorage*> parts;
    for (const TensorChanges::Added& added : changes_->added)
      parts.insert({added.update.a.tensor.storage.get(), added.update.b.tensor.storage.get()});
    for (const TensorChanges::Replaced& replaced : changes_->replaced)
      parts.insert(replaced.with.tensor.storage.get());
    for (const TensorStorage* part : parts) part->require_present(notes);
  }

  bool has_remote_index() const override { return base_.storage->has_remote_index(); }
  bool is_transposed() const override { return base_.storage->is_transposed(); }

  ChunkTable chunks() const override {
    ChunkTable table = base_.storage->chunks();
    table.overlay = std::make_shared<Merging>(shared_from_this(), table.overlay);
    return table;
  }

  std::shared_ptr<const TensorStorage> unrounded() const override {
    if (size_of(dtype_) >= kFloat) return nullptr;
    return std::make_shared<MergedStorage>(base_, changes_, strength_, DType::kFloat32);
  }

 private:
  // The base may itself be computed.
  class Merging : public Overlay {
   public:
    Merging(std::shared_ptr<const MergedStorage> storage, std::shared_ptr<const Overlay> first)
        : storage_(std::move(storage)), first_(std::move(first)) {}

    View apply(const View& stored, Buffer& memory) const override {
      Buffer between;
      return storage_->merge(first_ ? first_->apply(stored, between) : stored, memory);
    }

    int64_t working_bytes(int64_t count) const override {
      return storage_->working_bytes(count) + (first_ ? first_->working_bytes(count) : 0);
    }

   private:
    std::shared_ptr<const MergedStorage> storage_;
    std::shared_ptr<const Overlay> first_;
  };

  int64_t working_bytes(int64_t count) const {
    int64_t factors = 0;
    for (const TensorChanges::Added& added : changes_->added)
      factors =
          std::max(factors, FactorReader::elements(added.a) + FactorReader::elements(added.b));
    return (changes_->replaced.empty() ? 2 : 3) * count * kFloat + 3 * factors * kFloat;
  }

  View merge(const View& stored, Buffer& memory) const {
    const Box& box = stored.box;
    std::byte* data = memory.reserve(box.count() * size_of(dtype_));
    // The result lies as the base does, which spares a transposition.
    View lying = stored;
    Shape strides = c_strides(box.size);
    if (is_transposed()) {
      const size_t rows = box.rank() - 2;
      for (Shape* axes : {&lying.box.start, &lying.box.size, &lying.strides})
        std::swap((*axes)[rows], axes->back());
      strides = c_strides(lying.box.size);
      std::swap(strides[rows], strides.back());
    }
    cast_into(lying, base_.dtype, data, dtype_);

    const auto patches_of = [&](const TensorChanges::Place& place) {
      std::vector<Patch> patches;
      if (!place.placement.reaches(place.block, box)) return patches;
      for (Box& part : place.placement.parts_in(place.block, box)) {
        patches.push_back({data, dtype_, std::move(part),
                           offset_in(box, strides, place.placement.origin),
                           place.placement.block_strides(place.block, strides)});
      }
      return patches;
    };
    for (const TensorChanges::Replaced& replaced : changes_->replaced) {
      for (const Patch& patch : patches_of(replaced)) replace(patch, replaced);
    }
    for (const TensorChanges::Added& added : changes_->added) {
      for (const Patch& patch : patches_of(added))
        add_update(patch, added, *changes_->reader, strength_);
    }
    return {data, box, strides};
  }

  Tensor base_;
  std::shared_ptr<const TensorChanges> changes_;
  double strength_;
  DType dtype_;
};

}  // namespace

Tensor merged_tensor(const Tensor& base, TensorChanges changes) {
  Tensor merged = base;
  if (!base.storage) {
    const TensorChanges::Replaced& whole = changes.replaced.at(0);
    merged.storage = std::make_shared<ZeroStorage>(
        base,
        base.shape.size() == 2 && whole.placement.axes[0] == whole.with.placement.axes.back());
  }
  merged.storage = std::make_shared<MergedStorage>(
      merged, std::make_shared<TensorChanges>(std::move(changes)), 1, base.dtype);
  return merged;
}

std::optional<double> merged_scale(const Tensor& tensor) {
  const auto* storage = dynamic_cast<const MergedStorage*>(tensor.storage.get());
  return storage == nullptr ? std::nullopt : storage->scale();
}

Tensor merged_with_scale(const Tensor& tensor, double scale) {
  return {tensor, dynamic_cast<const MergedStorage&>(*tensor.storage).with_scale(scale)};
}

}  // namespace tensorferry
