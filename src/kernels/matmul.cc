#include "kernels/matmul.h"

#include <dnnl.h>

#include "base/error.h"

// oneDNN sizes its team by OpenMP. Declared here, since only some compilers ship omp.h.
extern "C" void omp_set_num_threads(int count);

namespace tensorferry {

void matmul(const Matrix& a, const Matrix& b, float* out, int64_t out_stride, int64_t rows,
            int64_t columns, int64_t depth, float scale) {
  // Our own threads each take a tile, so that reading and casting overlap with arithmetic.
  omp_set_num_threads(1);
  const dnnl_status_t status =
      dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', rows, columns, depth, scale,
                 a.data, a.stride, b.data, b.stride, 0, out, out_stride);
  if (status != dnnl_success) {
    throw EnvironmentError(fmt::format("oneDNN failed with status {}.", static_cast<int>(status)));
  }
}

}  // namespace tensorferry
