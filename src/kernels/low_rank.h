#pragma once

#include <cstdint>

namespace tensorferry {

// values[rows, columns] += scale * a[rows, rank] * b[rank, columns], all packed. Unlike matmul, it
// gives an element the same bits however the matrix is cut into tiles.
void add_low_rank(float* values, const float* a, const float* b, int64_t rows, int64_t columns,
                  int64_t rank, float scale);

}  // namespace tensorferry
