#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "moe/mxfp8_kernels.h"
#include "moe/swizzle.h"

// Whole MXFP8 tensors, on several threads.
namespace tensorferry::moe {

// Where a tensor's scales lie. Making one checks the shape and the group sizes.
class ScaleLayout {
 public:
  // One unpadded matrix in C order.
  static ScaleLayout plain(BlockedMatrix matrix);
  // Each group padded and swizzled on its own. Rows after the last group belong to none.
  static ScaleLayout grouped(BlockedMatrix matrix, std::span<const int64_t> sizes);

  struct Group {
    int64_t first_row;
    ScaleMatrix scales;
    int64_t rows;
    int64_t offset;  // Of its scales, in bytes.
  };

  const BlockedMatrix& matrix() const { return matrix_; }
  const std::vector<Group>& groups() const { return groups_; }
  bool swizzled() const { return swizzled_; }
  int64_t used_rows() const { return groups_.back().first_row + groups_.back().rows; }
  int64_t bytes() const { return bytes_; }
  // The most bytes that any sizes could need, which is what TransformerEngine allocates.
  int64_t worst_case_bytes() const;

 private:
  ScaleLayout(BlockedMatrix matrix, std::span<const int64_t> sizes, bool swizzled);

  BlockedMatrix matrix_;
  bool swizzled_;
  std::vector<Group> groups_;
  int64_t bytes_ = 0;
};

// `values` and `data` hold layout.matrix().size() elements. Rows in no group become zeros.
void quantize(const std::byte* values, DType dtype, const ScaleLayout& layout, Format format,
              uint8_t* data, std::span<uint8_t> scales, int threads);
void dequantize(const uint8_t* data, std::span<const uint8_t> scales, const ScaleLayout& layout,
                Format format, float* values, int threads);

}  // namespace tensorferry::moe
