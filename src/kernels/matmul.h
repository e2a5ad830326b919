#pragma once

#include <cstdint>

namespace tensorferry {

// A row-major float32 matrix.
struct Matrix {
  const float* data = nullptr;
  int64_t stride = 0;
  bool transposed = false;
};

// out[rows, columns] = scale * a[rows, depth] * b[depth, columns], on the calling thread alone.
void matmul(const Matrix& a, const Matrix& b, float* out, int64_t out_stride, int64_t rows,
            int64_t columns, int64_t depth, float scale = 1);

}  // namespace tensorferry
