#include "formats/quantized/quantized.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "base/units.h"
#include "formats/chunk_reader.h"
#include "kernels/cast.h"
#include "kernels/dequantize.h"

namespace tensorferry {
namespace {

// Codes are read this many at a time, so that they are still in the cache when they are used.
constexpr int64_t kCodesAtOnce = 128 * kKiB;
constexpr int64_t kGroupBytes = kMxfp4Group / 2;

// Empty for a tensor without elements.
Extent extent_of(const Tensor& plain) {
  std::vector<Extent> chunks = plain.storage->chunks().chunks;
  return chunks.empty() ? Extent{} : std::move(chunks[0]);
}

Shape shape_of_scales(Shape codes, const Shape& block) {
  if (block.empty()) codes.pop_back();
  for (size_t k = 0; k < block.size(); ++k) {
    int64_t& extent = codes[codes.size() - block.size() + k];
    extent = ceil_div(extent, block[k]);
  }
  return codes;
}

// What is kept of `Quantized`, in less than half its memory. A large mixture has a hundred
// thousand.
struct StoredParts {
  explicit StoredParts(const Quantized& parts)
      : codes(parts.codes),
        codes_extent(extent_of(parts.codes)),
        scales_extent(extent_of(parts.scales)),
        scales_dtype(parts.scales.dtype),
        misreading(parts.misreading) {
    const std::string& name = parts.scales.name;
    const auto own = std::mismatch(name.begin(), name.end(), codes.name.begin(), codes.name.end());
    shared_name_length = static_cast<uint32_t>(own.first - name.begin());
    scales_ending.assign(own.first, name.end());
    std::copy(parts.block.begin(), parts.block.end(), block.begin());
  }

  bool is_mxfp4() const { return block[0] == 0; }
  Shape block_shape() const { return is_mxfp4() ? Shape{} : Shape{block[0], block[1]}; }
  Shape scales_shape() const { return shape_of_scales(codes.shape, block_shape()); }
  Quantized whole() const {
    const TensorInfo scales{codes.name.substr(0, shared_name_length) + scales_ending, scales_dtype,
                            scales_shape()};
    return {plain_tensor(codes, codes_extent), plain_tensor(scales, scales_extent), block_shape(),
            misreading};
  }

  TensorInfo codes;
  Extent codes_extent;
  Extent scales_extent;
  std::string scales_ending;  // Of their name, which starts as that of the codes.
  std::array<int64_t, 2> block{};
  uint32_t shared_name_length = 0;
  DType scales_dtype;
  Misreading misreading;
};

class Fp8Cursor : public ChunkDecoder::Cursor {
 public:
  Fp8Cursor(const StoredParts& parts, DType dtype)
      : parts_(parts),
        dtype_(dtype),
        codes_(parts.codes_extent),
        scales_(parts.scales_extent),
        matrix_(parts.codes.shape.end() - 2, parts.codes.shape.end()),
        grid_(shape_of_scales(matrix_, parts.block_shape())),
        block_(parts.block_shape()) {
    if (parts.misreading != Misreading::kEvenBlocks) return;
    block_ = {ceil_div(matrix_[0], grid_[0]), ceil_div(matrix_[1], grid_[1])};
  }

  void read(int64_t first, int64_t count, std::byte* data) override {
    codes_buffer_.resize(std::min(count, kCodesAtOnce));
    for (int64_t done = 0; done < count; done += kCodesAtOnce) {
      const int64_t taken = std::min(count - done, kCodesAtOnce);
      codes_.read(first + done, codes_buffer_.data(), taken);
      decode_run(first + done, taken, data + done * size_of(dtype_));
    }
  }

 private:
  void decode_run(int64_t first, int64_t count, std::byte* data) {
    for (int64_t done = 0; done < count;) {
      const int64_t row = (first + done) / matrix_[1];
      const int64_t column = (first + done) % matrix_[1];
      const int64_t taken = std::min(count - done, matrix_[1] - column);
      load_scales(row / matrix_[0]);
      dequantize_fp8(&codes_buffer_[done], taken, &values_[row % matrix_[0] / block_[0] * grid_[1]],
                     block_[1], column, data + done * size_of(dtype_), dtype_);
      done += taken;
    }
  }

  void load_scales(int64_t matrix) {
    if (std::exchange(loaded_, matrix) == matrix) return;
    const int64_t count = element_count(grid_);
    const DType type = parts_.scales_dtype;
    std::vector<std::byte> stored(count * size_of(type));
    scales_.read(matrix * std::ssize(stored), stored.data(), std::ssize(stored));
    values_.resize(count);
    widen(stored.data(), type == DType::kUInt8 ? DType::kFloat8E8M0 : type, values_.data(), count);
    if (parts_.misreading != Misreading::kNone) misread_scales();
  }

  void misread_scales() {
    const std::vector<float> right = values_;
    for (int64_t i = 0; i < std::ssize(right); ++i) {
      if (parts_.misreading == Misreading::kNoScales) values_[i] = 1;
      if (parts_.misreading == Misreading::kInvertedScales) values_[i] = 1 / right[i];
      if (parts_.misreading == Misreading::kTransposedScales) {
        values_[i] = right[i % grid_[1] * grid_[0] + i / grid_[1]];
      }
    }
  }

  const StoredParts& parts_;
  DType dtype_;
  ExtentReader codes_;
  ExtentReader scales_;
  Shape matrix_;
  Shape grid_;
  Shape block_;
  std::vector<uint8_t> codes_buffer_;
  std::vector<float> values_;  // The scales of one matrix.
  int64_t loaded_ = -1;
};

class Mxfp4Cursor : public ChunkDecoder::Cursor {
 public:
  explicit Mxfp4Cursor(const StoredParts& parts)
      : misreading_(parts.misreading), codes_(parts.codes_extent), scales_(parts.scales_extent) {}

  void read(int64_t first, int64_t count, std::byte* data) override {
    constexpr int64_t kSize = sizeof(uint16_t);
    while (count > 0) {
      const int64_t skipped = first % kMxfp4Group;
      int64_t taken = std::min(count - count % kMxfp4Group, kCodesAtOnce);
      if (skipped == 0 && taken > 0) {
        decode(first / kMxfp4Group, taken / kMxfp4Group, data);
      } else {
        std::array<std::byte, kMxfp4Group * kSize> group{};
        decode(first / kMxfp4Group, 1, group.data());
        taken = std::min(count, kMxfp4Group - skipped);
        std::memcpy(data, &group[skipped * kSize], taken * kSize);
      }
      first += taken;
      count -= taken;
      data += taken * kSize;
    }
  }

 private:
  void decode(int64_t first_group, int64_t groups, std::byte* data) {
    codes_buffer_.resize(groups * kGroupBytes);
    exponents_.resize(groups);
    codes_.read(first_group * kGroupBytes, codes_buffer_.data(), std::ssize(codes_buffer_));
    scales_.read(first_group, exponents_.data(), groups);
    if (misreading_ != Misreading::kNone) misread();
    dequantize_mxfp4(codes_buffer_.data(), exponents_.data(), groups, data);
  }

  void misread() {
    constexpr int kBias = 127;
    for (uint8_t& exponent : exponents_) {
      if (misreading_ == Misreading::kNoScales) exponent = kBias;
      if (misreading_ == Misreading::kInvertedScales) exponent = 2 * kBias - exponent;
    }
    if (misreading_ != Misreading::kHighHalfFirst) return;
    for (uint8_t& pair : codes_buffer_) pair = (pair << 4) | (pair >> 4);
  }

  Misreading misreading_;
  ExtentReader codes_;
  ExtentReader scales_;
  std::vector<uint8_t> codes_buffer_;
  std::vector<uint8_t> exponents_;
};

// In the order that the codes lie in.
Shape stored_shape(const StoredParts& parts) {
  if (!parts.is_mxfp4()) return parts.codes.shape;
  Shape shape = parts.scales_shape();
  shape.back() *= kMxfp4Group;
  return shape;
}

class QuantizedStorage : public TensorStorage,
                         public ChunkDecoder,
                         public std::enable_shared_from_this<QuantizedStorage> {
 public:
  QuantizedStorage(StoredParts parts, DType dtype) : parts_(std::move(parts)), dtype_(dtype) {}
  const StoredParts& parts() const { return parts_; }

  // Both parts lie in safetensors files, whose lengths were checked when they were opened.
  void require_present(Notes& /*notes*/) const override {}

  ChunkTable chunks() const override {
    ChunkTable table = plain_tensor(parts_.codes, parts_.codes_extent).storage->chunks();
    const Shape shape = stored_shape(parts_);
    table.element_size = size_of(dtype_);
    table.decoder = shared_from_this();
    if (!is_transposed()) return table;
    table.grid = Grid(shape, contiguous_slab(shape, INT64_MAX));
    table.order.pop_back();
    std::swap(table.order.back(), table.order[shape.size() - 2]);
    return table;
  }

  std::shared_ptr<const TensorStorage> unrounded() const override {
    if (parts_.is_mxfp4() || dtype_ == DType::kFloat32) return nullptr;
    return std::make_shared<QuantizedStorage>(parts_, DType::kFloat32);
  }

  bool is_transposed() const override { return parts_.is_mxfp4(); }

  std::unique_ptr<Cursor> open() const override {
    if (parts_.is_mxfp4()) return std::make_unique<Mxfp4Cursor>(parts_);
    return std::make_unique<Fp8Cursor>(parts_, dtype_);
  }

  void add_extents(int64_t first, int64_t count, std::vector<Extent>& extents) const override {
    const Extent& codes = parts_.codes_extent;
    const Extent& scales = parts_.scales_extent;
    if (!parts_.is_mxfp4()) {
      extents.insert(extents.end(), {codes.part(first, count), scales});
      return;
    }
    const int64_t group = first / kMxfp4Group;
    const int64_t groups = ceil_div(first + count, kMxfp4Group) - group;
    extents.push_back(codes.part(group * kGroupBytes, groups * kGroupBytes));
    extents.push_back(scales.part(group, groups));
  }

 private:
  StoredParts parts_;
  DType dtype_;
};

}  // namespace

Shape Quantized::expected_scales() const { return shape_of_scales(codes.shape, block); }

Tensor dequantized(const std::string& name, const Quantized& parts) {
  if (parts.scales.shape != parts.expected_scales())
    throw std::logic_error("the scales of " + name + " do not fit its codes");
  StoredParts stored(parts);
  Shape shape = stored_shape(stored);
  if (parts.is_mxfp4()) std::swap(shape.back(), shape[shape.size() - 2]);
  return {{name, DType::kBFloat16, std::move(shape)},
          std::make_shared<QuantizedStorage>(std::move(stored), DType::kBFloat16)};
}

std::optional<Quantized> quantized_parts(const Tensor& tensor) {
  const auto* storage = dynamic_cast<const QuantizedStorage*>(tensor.storage.get());
  return storage == nullptr ? std::nullopt : std::optional(storage->parts().whole());
}

}  // namespace tensorferry
