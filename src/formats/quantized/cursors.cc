#include "formats/quantized/cursors.h"

#include <algorithm>
#include <cstring>

#include "base/units.h"
#include "kernels/cast.h"
#include "kernels/dequantize.h"

namespace tensorferry {
namespace {

// Codes are read this many at a time, so that they are still in the cache when they are used.
constexpr int64_t kCodesAtOnce = 128 * kKiB;
constexpr int64_t kGroupBytes = kMxfp4Group / 2;

void swap_halves(std::vector<uint8_t>& bytes) {
  for (uint8_t& pair : bytes) pair = (pair << 4) | (pair >> 4);
}

// Where an element's code lies, counted in codes. A row of int4 is padded to whole words.
int64_t code_number(const StoredParts& parts, int64_t element) {
  const int64_t columns = parts.matrix[1];
  const int64_t padded = parts.coding == Coding::kInt4 ? ceil_div(columns, 8) * 8 : columns;
  return element / columns * padded + element % columns;
}

Extent codes_of(const StoredParts& parts, int64_t first, int64_t count) {
  const int64_t per_byte = parts.coding == Coding::kFp8 ? 1 : 2;
  const int64_t start = code_number(parts, first) / per_byte;
  const int64_t end = code_number(parts, first + count - 1) / per_byte + 1;
  return parts.codes_extent.part(start, end - start);
}

int64_t scales_in_a_row(const StoredParts& parts) {
  return ceil_div(parts.matrix[1], parts.block[1]);
}

// The first of the scales that these elements need, and their count. They are whole rows.
std::pair<int64_t, int64_t> scales_of(const StoredParts& parts, int64_t first, int64_t count) {
  int64_t top = first / parts.matrix[1];
  int64_t bottom = (first + count - 1) / parts.matrix[1];
  // A misreading may take any scale of the matrix.
  if (parts.misreading != Misreading::kNone) {
    top -= top % parts.matrix[0];
    bottom += parts.matrix[0] - 1 - bottom % parts.matrix[0];
  }
  const int64_t start = parts.scale_rows_before(top);
  const int64_t width = scales_in_a_row(parts);
  return {start * width, (parts.scale_rows_before(bottom) + 1 - start) * width};
}

// FP8 and int4, which E4M3 holds exactly.
class BlockCursor : public ChunkDecoder::Cursor {
 public:
  BlockCursor(const StoredParts& parts, DType dtype)
      : parts_(parts),
        dtype_(dtype),
        codes_(parts.codes_extent),
        scales_(parts.scales_extent),
        grid_{ceil_div(parts.matrix[0], parts.block[0]), scales_in_a_row(parts)},
        block_(parts.block) {
    if (parts.misreading != Misreading::kEvenBlocks) return;
    block_ = {ceil_div(parts.matrix[0], grid_[0]), ceil_div(parts.matrix[1], grid_[1])};
  }

  void read(int64_t first, int64_t count, std::byte* data) override {
    for (int64_t done = 0; done < count; done += kCodesAtOnce) {
      const int64_t taken = std::min(count - done, kCodesAtOnce);
      load_codes(first + done, taken);
      load_scales(first + done, taken);
      std::byte* target = data + done * size_of(dtype_);
      if (dtype_ != DType::kFloat16) {
        decode_run(first + done, taken, target, dtype_);
        continue;
      }
      wide_.resize(taken * sizeof(float));
      decode_run(first + done, taken, wide_.data(), DType::kFloat32);
      cast(wide_.data(), DType::kFloat32, target, dtype_, taken);
    }
  }

 private:
  void decode_run(int64_t first, int64_t count, std::byte* data, DType dtype) {
    const auto [rows, columns] = parts_.matrix;
    for (int64_t done = 0; done < count;) {
      const int64_t row = (first + done) / columns;
      const int64_t column = (first + done) % columns;
      const int64_t taken = std::min(count - done, columns - column);
      const int64_t scale = (row / rows * grid_[0] + row % rows / block_[0]) * grid_[1];
      dequantize_fp8(&fp8_[code_number(parts_, first + done) - first_code_], taken,
                     &values_[scale - loaded_.first], block_[1], column,
                     data + done * size_of(dtype), dtype);
      done += taken;
    }
  }

  void load_codes(int64_t first, int64_t count) {
    const Extent wanted = codes_of(parts_, first, count);
    const int64_t start = wanted.offset - parts_.codes_extent.offset;
    const bool is_packed = parts_.coding == Coding::kInt4;
    std::vector<uint8_t>& stored = is_packed ? packed_ : fp8_;
    stored.resize(wanted.length);
    codes_.read(start, stored.data(), wanted.length);
    first_code_ = is_packed ? 2 * start : start;
    if (!is_packed) return;
    if (parts_.misreading == Misreading::kHighHalfFirst) swap_halves(packed_);
    fp8_.resize(2 * wanted.length);
    unpack_int4(packed_.data(), wanted.length, fp8_.data());
  }

  void load_scales(int64_t first, int64_t count) {
    const std::pair<int64_t, int64_t> wanted = scales_of(parts_, first, count);
    if (std::exchange(loaded_, wanted) == wanted) return;
    const DType type = parts_.scales_dtype;
    stored_scales_.resize(wanted.second * size_of(type));
    scales_.read(wanted.first * size_of(type), stored_scales_.data(), std::ssize(stored_scales_));
    values_.resize(wanted.second);
    widen(stored_scales_.data(), type == DType::kUInt8 ? DType::kFloat8E8M0 : type, values_.data(),
          wanted.second);
    if (parts_.misreading != Misreading::kNone) misread_scales();
  }

  void misread_scales() {
    const std::vector<float> right = values_;
    for (int64_t i = 0; i < std::ssize(right); ++i) {
      if (parts_.misreading == Misreading::kNoScales) values_[i] = 1;
      if (parts_.misreading == Misreading::kInvertedScales) values_[i] = 1 / right[i];
      if (parts_.misreading != Misreading::kTransposedScales) continue;
      const int64_t own = i % (grid_[0] * grid_[1]);
      values_[i] = right[i - own + own % grid_[1] * grid_[0] + own / grid_[1]];
    }
  }

  const StoredParts& parts_;
  DType dtype_;
  ExtentReader codes_;
  ExtentReader scales_;
  std::array<int64_t, 2> grid_;
  std::array<int64_t, 2> block_;
  std::vector<uint8_t> packed_;
  std::vector<uint8_t> fp8_;
  int64_t first_code_ = 0;
  std::vector<std::byte> stored_scales_;
  std::vector<float> values_;
  std::pair<int64_t, int64_t> loaded_;
  std::vector<std::byte> wide_;
};

class Fp4Cursor : public ChunkDecoder::Cursor {
 public:
  explicit Fp4Cursor(const StoredParts& parts)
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
    if (misreading_ == Misreading::kHighHalfFirst) swap_halves(codes_buffer_);
  }

  Misreading misreading_;
  ExtentReader codes_;
  ExtentReader scales_;
  std::vector<uint8_t> codes_buffer_;
  std::vector<uint8_t> exponents_;
};

bool is_fp4(Coding coding) { return coding == Coding::kFp4 || coding == Coding::kMxfp4; }

}  // namespace

std::unique_ptr<ChunkDecoder::Cursor> open_cursor(const StoredParts& parts, DType dtype) {
  if (is_fp4(parts.coding)) return std::make_unique<Fp4Cursor>(parts);
  return std::make_unique<BlockCursor>(parts, dtype);
}

void add_cursor_extents(const StoredParts& parts, int64_t first, int64_t count,
                        std::vector<Extent>& extents) {
  if (count == 0) return;
  const auto [scale, scales] = scales_of(parts, first, count);
  const int64_t size = size_of(parts.scales_dtype);
  extents.push_back(parts.scales_extent.part(scale * size, scales * size));
  if (is_fp4(parts.coding)) {
    count = ceil_div(first + count, kMxfp4Group) * kMxfp4Group;
    first -= first % kMxfp4Group;
    count -= first;
  }
  extents.push_back(codes_of(parts, first, count));
}

}  // namespace tensorferry
