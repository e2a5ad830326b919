#include "kernels/matvec.h"

#include <algorithm>
#include <vector>

#include "kernels/cast.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matvec.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorferry::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using OneFloat = hn::CappedTag<float, 1>;

// Stored rows are taken this many at a time, and stay in the cache for all the rows of `a`.
constexpr int64_t kGroup = 4;

template <typename D>
HWY_INLINE hn::Vec<D> load_widened(D d, const float* values) {
  return hn::LoadU(d, values);
}

template <typename D>
HWY_INLINE hn::Vec<D> load_widened(D d, const uint16_t* bfloats) {
  const auto bits =
      hn::PromoteTo(hn::RebindToSigned<D>(), hn::LoadU(hn::Rebind<uint16_t, D>(), bfloats));
  return hn::BitCast(d, hn::ShiftLeft<16>(bits));
}

// Stored rows that lie `step` rows apart. The hardware fetches ahead in each of several long runs,
// but not in neighbouring rows that are read side by side.
template <typename T>
struct RowGroup {
  const T* first;
  int64_t step;
  int64_t length;

  const T* row(int64_t member) const { return first + member * step * length; }
};

// Adds elements [first, end) of the product of `x` and each row of a group to that row's sum.
template <typename D, typename T>
HWY_INLINE void add_dots(D d, const float* x, RowGroup<T> group, int64_t first, int64_t end,
                         float* sums) {
  auto sum0 = hn::Zero(d);
  auto sum1 = hn::Zero(d);
  auto sum2 = hn::Zero(d);
  auto sum3 = hn::Zero(d);
  for (int64_t i = first; i < end; i += static_cast<int64_t>(hn::Lanes(d))) {
    const auto value = hn::LoadU(d, x + i);
    sum0 = hn::MulAdd(value, load_widened(d, group.row(0) + i), sum0);
    sum1 = hn::MulAdd(value, load_widened(d, group.row(1) + i), sum1);
    sum2 = hn::MulAdd(value, load_widened(d, group.row(2) + i), sum2);
    sum3 = hn::MulAdd(value, load_widened(d, group.row(3) + i), sum3);
  }
  sums[0] += hn::GetLane(hn::SumOfLanes(d, sum0));
  sums[group.step] += hn::GetLane(hn::SumOfLanes(d, sum1));
  sums[2 * group.step] += hn::GetLane(hn::SumOfLanes(d, sum2));
  sums[3 * group.step] += hn::GetLane(hn::SumOfLanes(d, sum3));
}

// Adds elements [first, end) of each row of a group, times that row's factor, to `sums`.
template <typename D, typename T>
HWY_INLINE void add_scaled(D d, const float* factors, RowGroup<T> group, int64_t first, int64_t end,
                           float* sums) {
  const auto factor0 = hn::Set(d, factors[0]);
  const auto factor1 = hn::Set(d, factors[group.step]);
  const auto factor2 = hn::Set(d, factors[2 * group.step]);
  const auto factor3 = hn::Set(d, factors[3 * group.step]);
  for (int64_t i = first; i < end; i += static_cast<int64_t>(hn::Lanes(d))) {
    auto sum = hn::Mul(factor0, load_widened(d, group.row(0) + i));
    sum = hn::MulAdd(factor1, load_widened(d, group.row(1) + i), sum);
    sum = hn::MulAdd(factor2, load_widened(d, group.row(2) + i), sum);
    sum = hn::MulAdd(factor3, load_widened(d, group.row(3) + i), sum);
    hn::StoreU(hn::Add(sum, hn::LoadU(d, sums + i)), d, sums + i);
  }
}

// sums[rows, columns] += a[rows, depth] * b[depth, columns].
struct Operands {
  const float* a;
  float* sums;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  bool transposed;

  // Of a stored row of `b`.
  int64_t length() const { return transposed ? depth : columns; }
};

// Adds what stored rows [first, end) of `b` contribute. `stored` points to the first of them.
template <typename T>
void add_rows(const Operands& of, const T* stored, int64_t first, int64_t end) {
  const int64_t length = of.length();
  const int64_t whole = length - length % static_cast<int64_t>(hn::Lanes(Floats()));
  const int64_t groups = (end - first) / kGroup;
  for (int64_t number = 0; number < groups; ++number) {
    const RowGroup<T> group{stored + number * length, groups, length};
    const int64_t at = first + number;
    for (int64_t row = 0; row < of.rows; ++row) {
      const float* x = of.a + row * of.depth;
      float* y = of.sums + row * of.columns;
      if (of.transposed) {
        add_dots(Floats(), x, group, 0, whole, y + at);
        if (whole < length) add_dots(OneFloat(), x, group, whole, length, y + at);
      } else {
        add_scaled(Floats(), x + at, group, 0, whole, y);
        add_scaled(OneFloat(), x + at, group, whole, length, y);
      }
    }
  }
  for (int64_t at = first + groups * kGroup; at < end; ++at) {
    for (int64_t row = 0; row < of.rows; ++row) {
      for (int64_t i = 0; i < length; ++i) {
        of.sums[row * of.columns + (of.transposed ? at : i)] +=
            of.a[row * of.depth + (of.transposed ? i : at)] *
            hn::GetLane(load_widened(OneFloat(), stored + (at - first) * length + i));
      }
    }
  }
}

void add_product(const float* a, const StoredMatrix& b, float* sums, int64_t rows, int64_t columns,
                 int64_t depth) {
  const Operands of{a, sums, rows, columns, depth, b.transposed};
  const int64_t count = b.transposed ? columns : depth;
  if (b.dtype == DType::kBFloat16)
    return add_rows(of, reinterpret_cast<const uint16_t*>(b.data), 0, count);
  if (b.dtype == DType::kFloat32)
    return add_rows(of, reinterpret_cast<const float*>(b.data), 0, count);
  std::vector<float> group(kGroup * of.length());
  for (int64_t first = 0; first < count; first += kGroup) {
    const int64_t end = std::min(count, first + kGroup);
    widen(b.data + first * of.length() * size_of(b.dtype), b.dtype, group.data(),
          (end - first) * of.length());
    add_rows(of, group.data(), first, end);
  }
}

}  // namespace tensorferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorferry {

HWY_EXPORT(add_product);

void matvec(const float* a, const StoredMatrix& b, float* out, int64_t out_stride, int64_t rows,
            int64_t columns, int64_t depth) {
  // Summing in `out` would fight for a cache line with the thread that has the next columns.
  std::vector<float> sums(rows * columns);
  HWY_DYNAMIC_DISPATCH(add_product)(a, b, sums.data(), rows, columns, depth);
  for (int64_t row = 0; row < rows; ++row)
    std::copy_n(sums.data() + row * columns, columns, out + row * out_stride);
}

}  // namespace tensorferry
#endif
