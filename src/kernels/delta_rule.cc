#include "kernels/delta_rule.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/delta_rule.cc"
#include <hwy/foreach_target.h>
// This must follow it.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorferry::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// The columns of the state do not mix, so each vector of them goes alone. Returns the first left.
template <typename Tag>
HWY_INLINE int64_t step_columns(Tag d, const DeltaToken& token, float* state, int64_t keys,
                                int64_t values, int64_t first, float* out) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto decay = hn::Set(d, token.decay);
  for (; first + lanes <= values; first += lanes) {
    auto recalled = hn::Zero(d);
    for (int64_t k = 0; k < keys; ++k) {
      recalled =
          hn::MulAdd(hn::LoadU(d, state + k * values + first), hn::Set(d, token.key[k]), recalled);
    }
    const auto change = hn::Mul(hn::NegMulAdd(recalled, decay, hn::LoadU(d, token.value + first)),
                                hn::Set(d, token.strength));
    auto answer = hn::Zero(d);
    for (int64_t k = 0; k < keys; ++k) {
      float* row = state + k * values + first;
      const auto updated =
          hn::MulAdd(hn::LoadU(d, row), decay, hn::Mul(change, hn::Set(d, token.key[k])));
      hn::StoreU(updated, d, row);
      answer = hn::MulAdd(updated, hn::Set(d, token.query[k]), answer);
    }
    hn::StoreU(answer, d, out + first);
  }
  return first;
}

void delta_step_head(const DeltaToken& token, float* state, int64_t keys, int64_t values,
                     float* out) {
  const int64_t rest = step_columns(hn::ScalableTag<float>(), token, state, keys, values, 0, out);
  step_columns(hn::CappedTag<float, 1>(), token, state, keys, values, rest, out);
}

}  // namespace tensorferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorferry {

HWY_EXPORT(delta_step_head);

void delta_step(const DeltaToken& token, float* state, int64_t keys, int64_t values, float* out) {
  HWY_DYNAMIC_DISPATCH(delta_step_head)(token, state, keys, values, out);
}

}  // namespace tensorferry
#endif
