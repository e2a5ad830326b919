#include "formats/tensor.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "formats/presence.h"

namespace tensorferry {
namespace {

class PlainStorage : public TensorStorage {
 public:
  PlainStorage(TensorInfo info, Extent extent)
      : info_(std::move(info)), extent_(std::move(extent)) {}

  const Extent& extent() const { return extent_; }

  void require_present(Notes& /*notes*/) const override { require_whole(extent_, info_.name); }

  ChunkTable chunks() const override {
    ChunkTable table;
    table.name = info_.name;
    table.element_size = size_of(info_.dtype);
    table.order.resize(info_.shape.size());
    std::iota(table.order.begin(), table.order.end(), 0);
    table.grid = Grid(info_.shape, contiguous_slab(info_.shape, INT64_MAX));
    table.chunks.assign(table.grid.size(), extent_);
    return table;
  }

 private:
  TensorInfo info_;
  Extent extent_;
};

// The numbers of the extents that reach farthest into their files, in rising order.
std::vector<size_t> farthest_in_each_file(const std::vector<const Extent*>& extents) {
  const auto end = [&](size_t i) { return extents[i]->offset + extents[i]->length; };
  std::unordered_map<const Blob*, size_t> farthest;
  for (size_t i = 0; i < extents.size(); ++i) {
    if (extents[i] == nullptr || !*extents[i]) continue;
    size_t& last = farthest.try_emplace(extents[i]->blob.get(), i).first->second;
    if (end(i) > end(last)) last = i;
  }
  std::vector<size_t> numbers;
  numbers.reserve(farthest.size());
  for (const auto& [blob, number] : farthest) numbers.push_back(number);
  std::sort(numbers.begin(), numbers.end());
  return numbers;
}

}  // namespace

void require_all_present(const std::vector<Tensor>& tensors, Notes& notes) {
  std::vector<const Extent*> extents;
  extents.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    const auto* plain = dynamic_cast<const PlainStorage*>(tensor.storage.get());
    extents.push_back(plain != nullptr ? &plain->extent() : nullptr);
    if (plain == nullptr) tensor.storage->require_present(notes);
  }
  for (const size_t i : farthest_in_each_file(extents)) tensors[i].storage->require_present(notes);
}

void require_all_whole(const std::vector<Extent>& values, std::string_view owner) {
  std::vector<const Extent*> extents;
  extents.reserve(values.size());
  for (const Extent& value : values) extents.push_back(&value);
  for (const size_t i : farthest_in_each_file(extents)) require_whole(values[i], owner);
}

bool ChunkTable::is_remote() const {
  return std::any_of(chunks.begin(), chunks.end(), [](const Extent& at) { return at.is_remote(); });
}

void ChunkTable::count_absent(int64_t& bytes) const {
  for (const Extent& chunk : chunks) bytes += chunk ? 0 : chunk_bytes();
  require_at_most(bytes, kMaxAbsentBytes, "bytes in chunks that are not stored",
                  "the checkpoint of " + name);
}

std::optional<uint32_t> ChunkTable::digest() const {
  const bool is_plain = chunks.size() == 1 && !decoder && chunks[0].length == chunk_bytes();
  return is_plain ? chunks[0].digest : std::nullopt;
}

std::string ChunkTable::digest_problem() const {
  return fmt::format("{} in {} fails its CRC-32C checksum", name, chunks.at(0).blob->path.string());
}

Shape ChunkTable::to_stored(const Shape& by_axis) const {
  Shape stored(order.size());
  for (size_t k = 0; k < order.size(); ++k) stored[k] = by_axis[order[k]];
  return stored;
}

Shape ChunkTable::from_stored(const Shape& by_stored_axis) const {
  Shape by_axis(order.size());
  for (size_t k = 0; k < order.size(); ++k) by_axis[order[k]] = by_stored_axis[k];
  return by_axis;
}

Tensor plain_tensor(const TensorInfo& info, Extent extent) {
  return {info, std::make_shared<PlainStorage>(info, std::move(extent))};
}

Tensor unrounded(const Tensor& tensor) {
  std::shared_ptr<const TensorStorage> exact =
      tensor.storage ? tensor.storage->unrounded() : nullptr;
  return exact ? Tensor{{tensor.name, DType::kFloat32, tensor.shape}, std::move(exact)} : tensor;
}

}  // namespace tensorferry
