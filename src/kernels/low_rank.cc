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
// Columns of b that stay in the first cache while every row goes by. Four vectors divide it.
constexpr int64_t kPanel = 128;

HWY_INLINE void add_to_row(float* values, const float* a, const float* panel, int64_t rank,
                           float scale) {
  const Floats d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (int64_t j = 0; j < kPanel; j += 4 * lanes) {
    auto sum0 = hn::Zero(d);
    auto sum1 = sum0;
    auto sum2 = sum0;
    auto sum3 = sum0;
    for (int64_t k = 0; k < rank; ++k) {
      const auto left = hn::Set(d, a[k]);
      const float* right = panel + k * kPanel + j;
      sum0 = hn::MulAdd(left, hn::LoadU(d, right), sum0);
      sum1 = hn::MulAdd(left, hn::LoadU(d, right + lanes), sum1);
      sum2 = hn::MulAdd(left, hn::LoadU(d, right + 2 * lanes), sum2);
      sum3 = hn::MulAdd(left, hn::LoadU(d, right + 3 * lanes), sum3);
    }
    const auto factor = hn::Set(d, scale);
    float* at = values + j;
    hn::StoreU(hn::MulAdd(sum0, factor, hn::LoadU(d, at)), d, at);
    hn::StoreU(hn::MulAdd(sum1, factor, hn::LoadU(d, at + lanes)), d, at + lanes);
    hn::StoreU(hn::MulAdd(sum2, factor, hn::LoadU(d, at + 2 * lanes)), d, at + 2 * lanes);
    hn::StoreU(hn::MulAdd(sum3, factor, hn::LoadU(d, at + 3 * lanes)), d, at + 3 * lanes);
  }
}

void add_panels(float* values, const float* a, const float* b, int64_t rows, int64_t columns,
                int64_t rank, float scale) {
  std::vector<float> panel(rank * kPanel);
  std::vector<float> edge(kPanel);
  for (int64_t first = 0; first < columns; first += kPanel) {
    const int64_t width = std::min(kPanel, columns - first);
    for (int64_t k = 0; k < rank; ++k)
      std::copy_n(b + k * columns + first, width, &panel[k * kPanel]);
    for (int64_t row = 0; row < rows; ++row) {
      float* at = values + row * columns + first;
      if (width < kPanel) std::copy_n(at, width, edge.data());
      add_to_row(width < kPanel ? edge.data() : at, a + row * rank, panel.data(), rank, scale);
      if (width < kPanel) std::copy_n(edge.data(), width, at);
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
