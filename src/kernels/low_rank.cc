#include "kernels/low_rank.h"

#include <algorithm>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/low_rank.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorferry::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using Vector = hn::Vec<Floats>;
// Columns of b that stay in the first cache while every row goes by. Two vectors divide it.
constexpr int64_t kPanel = 128;
// With two vectors each, that makes eight sums, which keep two pipelines of multipliers busy.
constexpr int64_t kRows = 4;

HWY_INLINE void add_products(float left, Vector right0, Vector right1, Vector& sum0, Vector& sum1) {
  const Vector factor = hn::Set(Floats(), left);
  sum0 = hn::MulAdd(factor, right0, sum0);
  sum1 = hn::MulAdd(factor, right1, sum1);
}

HWY_INLINE void add_sums(Vector sum0, Vector sum1, float scale, float* values) {
  const Floats d;
  const Vector factor = hn::Set(d, scale);
  float* second = values + hn::Lanes(d);
  hn::StoreU(hn::MulAdd(sum0, factor, hn::LoadU(d, values)), d, values);
  hn::StoreU(hn::MulAdd(sum1, factor, hn::LoadU(d, second)), d, second);
}

// To kRows rows of kPanel values, which lie `stride` apart.
HWY_INLINE void add_to_block(float* values, int64_t stride, const float* a, const float* panel,
                             int64_t rank, float scale) {
  const Floats d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (int64_t j = 0; j < kPanel; j += 2 * lanes) {
    Vector sum00 = hn::Zero(d), sum01 = sum00, sum10 = sum00, sum11 = sum00;
    Vector sum20 = sum00, sum21 = sum00, sum30 = sum00, sum31 = sum00;
    for (int64_t k = 0; k < rank; ++k) {
      const Vector right0 = hn::LoadU(d, panel + k * kPanel + j);
      const Vector right1 = hn::LoadU(d, panel + k * kPanel + j + lanes);
      add_products(a[k], right0, right1, sum00, sum01);
      add_products(a[rank + k], right0, right1, sum10, sum11);
      add_products(a[2 * rank + k], right0, right1, sum20, sum21);
      add_products(a[3 * rank + k], right0, right1, sum30, sum31);
    }
    add_sums(sum00, sum01, scale, values + j);
    add_sums(sum10, sum11, scale, values + stride + j);
    add_sums(sum20, sum21, scale, values + 2 * stride + j);
    add_sums(sum30, sum31, scale, values + 3 * stride + j);
  }
}

void add_panels(float* values, const float* a, const float* b, int64_t rows, int64_t columns,
                int64_t rank, float scale) {
  std::vector<float> panel(rank * kPanel);
  // A block at the edge is worked on in these, which have its full size.
  std::vector<float> edge(kRows * kPanel);
  std::vector<float> edge_of_a(kRows * rank);
  for (int64_t first = 0; first < columns; first += kPanel) {
    const int64_t width = std::min(kPanel, columns - first);
    for (int64_t k = 0; k < rank; ++k)
      std::copy_n(b + k * columns + first, width, &panel[k * kPanel]);
    for (int64_t top = 0; top < rows; top += kRows) {
      const int64_t height = std::min(kRows, rows - top);
      float* at = values + top * columns + first;
      if (width == kPanel && height == kRows) {
        add_to_block(at, columns, a + top * rank, panel.data(), rank, scale);
        continue;
      }
      std::copy_n(a + top * rank, height * rank, edge_of_a.data());
      for (int64_t row = 0; row < height; ++row)
        std::copy_n(at + row * columns, width, &edge[row * kPanel]);
      add_to_block(edge.data(), kPanel, edge_of_a.data(), panel.data(), rank, scale);
      for (int64_t row = 0; row < height; ++row)
        std::copy_n(&edge[row * kPanel], width, at + row * columns);
    }
  }
}

}  // namespace tensorferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorferry {

HWY_EXPORT(add_panels);

void add_low_rank(float* values, const float* a, const float* b, int64_t rows, int64_t columns,
                  int64_t rank, float scale) {
  HWY_DYNAMIC_DISPATCH(add_panels)(values, a, b, rows, columns, rank, scale);
}

}  // namespace tensorferry
#endif
