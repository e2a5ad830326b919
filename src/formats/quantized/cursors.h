#pragma once

#include "formats/chunk_reader.h"
#include "formats/quantized/quantized.h"

// Reading a quantised weight's elements in the order of its codes.
namespace tensorferry {

// What is kept of `Quantized`, in less than half its memory. A large mixture has a hundred
// thousand.
struct StoredParts {
  explicit StoredParts(const Quantized& parts);
  Quantized whole() const;
  Shape shape() const;
  // Of whole matrices, laid end to end.
  int64_t scale_rows_before(int64_t row) const;

  TensorInfo codes;
  Extent codes_extent;
  Extent scales_extent;
  std::string scales_ending;  // Of their name, which starts as that of the codes.
  std::array<int64_t, 2> matrix{};
  std::array<int64_t, 2> block{};
  uint32_t shared_name_length = 0;
  Coding coding;
  DType scales_dtype;
  Misreading misreading;
};

// `parts` must outlive it. FP4 is read only as bfloat16, which holds it exactly.
std::unique_ptr<ChunkDecoder::Cursor> open_cursor(const StoredParts& parts, DType dtype);

// Adds what a cursor reads for these elements.
void add_cursor_extents(const StoredParts& parts, int64_t first, int64_t count,
                        std::vector<Extent>& extents);

}  // namespace tensorferry
