#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace tensorferry {

// A packed row-major matrix in its stored type.
struct StoredMatrix {
  const std::byte* data = nullptr;
  DType dtype = DType::kBFloat16;
  bool transposed = false;
};

// With more rows than this, it is quicker to widen the matrix for `matmul`.
constexpr int64_t kMostMatvecRows = 8;

// out[rows, columns] = a[rows, depth] * b[depth, columns] in float32, on the calling thread alone.
// It reads `b` once, and never holds all of it in float32.
void matvec(const float* a, const StoredMatrix& b, float* out, int64_t out_stride, int64_t rows,
            int64_t columns, int64_t depth);

}  // namespace tensorferry
