#include "kernels/sums.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sums.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorferry::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

void add_run(const std::byte* data, DType dtype, float* sums, int64_t count, float divisor) {
  constexpr int64_t kAtOnce = 2048;
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  alignas(256) float values[kAtOnce];
  for (int64_t done = 0; done < count; done += kAtOnce, sums += kAtOnce) {
    const int64_t n = std::min(kAtOnce, count - done);
    widen(data + done * size_of(dtype), dtype, values, n);
    int64_t i = 0;
    for (; i + lanes <= n; i += lanes) {
      const auto sum = hn::Add(hn::LoadU(d, sums + i), hn::Load(d, values + i));
      hn::StoreU(divisor == 1 ? sum : hn::Div(sum, hn::Set(d, divisor)), d, sums + i);
    }
    for (; i < n; ++i) sums[i] = (sums[i] + values[i]) / divisor;
  }
}

}  // namespace tensorferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorferry {

HWY_EXPORT(add_run);

void add_to_sums(const View& view, DType dtype, std::byte* sums, float divisor) {
  auto* next = reinterpret_cast<float*>(sums);
  for_each_run(view, size_of(dtype), [&](const std::byte* data, int64_t count) {
    HWY_DYNAMIC_DISPATCH(add_run)(data, dtype, next, count, divisor);
    next += count;
  });
}

}  // namespace tensorferry
#endif
