#pragma once

#include <cstdint>

#include "moe/mxfp8_block.h"

// MXFP8 on one thread, with plain scales. Nothing here checks its arguments.
namespace tensorferry::moe {

// A matrix in C order. Its blocks run along each row, or with `colwise` down each column.
struct BlockedMatrix {
  int64_t rows = 0;
  int64_t columns = 0;
  bool colwise = false;

  int64_t size() const { return rows * columns; }
  int64_t scale_rows() const { return colwise ? rows / kBlock : rows; }
  int64_t scale_columns() const { return colwise ? columns : columns / kBlock; }
  int64_t scale_count() const { return scale_rows() * scale_columns(); }
  BlockedMatrix with_rows(int64_t count) const { return {count, columns, colwise}; }
};

void quantize_blocks(const float* values, BlockedMatrix matrix, Format format, uint8_t* data,
                     uint8_t* scales);
void dequantize_blocks(const uint8_t* data, const uint8_t* scales, BlockedMatrix matrix,
                       Format format, float* values);

}  // namespace tensorferry::moe
