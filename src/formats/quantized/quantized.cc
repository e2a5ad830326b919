#include "formats/quantized/quantized.h"

#include <algorithm>
#include <stdexcept>

#include "formats/quantized/cursors.h"

namespace tensorferry {
namespace {

// Empty for a tensor without elements.
Extent extent_of(const Tensor& plain) {
  std::vector<Extent> chunks = plain.storage->chunks().chunks;
  return chunks.empty() ? Extent{} : std::move(chunks[0]);
}

class DecodedStorage : public QuantizedStorage,
                       public ChunkDecoder,
                       public std::enable_shared_from_this<DecodedStorage> {
 public:
  DecodedStorage(StoredParts parts, DType dtype) : parts_(std::move(parts)), dtype_(dtype) {}
  Quantized parts() const {
    Quantized parts = parts_.whole();
    parts.dtype = dtype_;
    return parts;
  }

  BlockScales scales() const override {
    const Quantized whole = parts_.whole();
    Shape block(whole.shape.size() - 2, 1);
    block.insert(block.end(), whole.block.begin(), whole.block.end());
    if (is_transposed()) std::swap(block.back(), block[block.size() - 2]);
    return {whole.coding, block, whole.scales, is_transposed()};
  }

  Tensor codes() const override { return plain_tensor(parts_.codes, parts_.codes_extent); }

  // Both parts lie in safetensors files, whose lengths were checked when they were opened.
  void require_present(Notes& /*notes*/) const override {}

  ChunkTable chunks() const override {
    ChunkTable table =
        plain_tensor({parts_.codes.name, dtype_, parts_.shape()}, parts_.codes_extent)
            .storage->chunks();
    table.decoder = shared_from_this();
    if (is_transposed()) std::swap(table.order.back(), table.order[table.order.size() - 2]);
    return table;
  }

  std::shared_ptr<const TensorStorage> unrounded() const override {
    const bool is_exact = parts_.coding == Coding::kFp4 || parts_.coding == Coding::kMxfp4;
    if (is_exact || dtype_ == DType::kFloat32) return nullptr;
    return std::make_shared<DecodedStorage>(parts_, DType::kFloat32);
  }

  bool is_transposed() const override { return parts_.coding == Coding::kMxfp4; }

  std::unique_ptr<Cursor> open() const override { return open_cursor(parts_, dtype_); }

  void add_extents(int64_t first, int64_t count, std::vector<Extent>& extents) const override {
    add_cursor_extents(parts_, first, count, extents);
  }

 private:
  StoredParts parts_;
  DType dtype_;
};

}  // namespace

Shape Quantized::expected_scales() const {
  Shape scales = shape;
  scales[scales.size() - 2] = ceil_div(scales[scales.size() - 2], block[0]);
  scales.back() = ceil_div(scales.back(), block[1]);
  return scales;
}

Shape unpacked_shape(Shape codes, Coding coding) {
  if (coding == Coding::kMxfp4) {
    codes[codes.size() - 2] *= codes.back();
    codes.pop_back();
  }
  codes.back() *= coding == Coding::kFp8 ? 1 : coding == Coding::kInt4 ? 8 : 2;
  return codes;
}

StoredParts::StoredParts(const Quantized& parts)
    : codes(parts.codes),
      codes_extent(extent_of(parts.codes)),
      scales_extent(extent_of(parts.scales)),
      matrix{parts.shape[parts.shape.size() - 2], parts.shape.back()},
      block{parts.block[0], parts.block[1]},
      coding(parts.coding),
      scales_dtype(parts.scales.dtype),
      misreading(parts.misreading) {
  const std::string& name = parts.scales.name;
  const auto own = std::mismatch(name.begin(), name.end(), codes.name.begin(), codes.name.end());
  shared_name_length = static_cast<uint32_t>(own.first - name.begin());
  scales_ending.assign(own.first, name.end());
}

Shape StoredParts::shape() const {
  Shape shape = unpacked_shape(codes.shape, coding);
  shape.back() = matrix[1];
  return shape;
}

int64_t StoredParts::scale_rows_before(int64_t row) const {
  return row / matrix[0] * ceil_div(matrix[0], block[0]) + row % matrix[0] / block[0];
}

Quantized StoredParts::whole() const {
  Quantized parts{.codes = plain_tensor(codes, codes_extent),
                  .coding = coding,
                  .shape = shape(),
                  .block = {block[0], block[1]},
                  .misreading = misreading};
  parts.scales = plain_tensor({codes.name.substr(0, shared_name_length) + scales_ending,
                               scales_dtype, parts.expected_scales()},
                              scales_extent);
  return parts;
}

Tensor dequantized(const std::string& name, const Quantized& parts) {
  if (element_count(parts.scales.shape) != element_count(parts.expected_scales()))
    throw std::logic_error("the scales of " + name + " do not fit its codes");
  Shape shape = parts.shape;
  if (parts.coding == Coding::kMxfp4) std::swap(shape.back(), shape[shape.size() - 2]);
  return {{name, parts.dtype, std::move(shape)},
          std::make_shared<DecodedStorage>(StoredParts(parts), parts.dtype)};
}

std::optional<Quantized> quantized_parts(const Tensor& tensor) {
  const auto* storage = dynamic_cast<const DecodedStorage*>(tensor.storage.get());
  return storage == nullptr ? std::nullopt : std::optional(storage->parts());
}

}  // namespace tensorferry
