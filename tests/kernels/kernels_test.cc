#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "kernels/activations.h"
#include "kernels/cast.h"
#include "kernels/crc32c.h"
#include "kernels/distances.h"
#include "kernels/matvec.h"
#include "kernels/statistics.h"
#include "kernels/strided_copy.h"

namespace tensorferry {
namespace {

// Runs each test on every instruction set that this machine has.
class Kernels : public testing::TestWithParam<int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};
INSTANTIATE_TEST_SUITE_P(Targets, Kernels, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()));

template <typename To, typename From>
std::vector<To> cast_all(const std::vector<From>& values, DType from, DType to,
                         Arithmetic arithmetic = {}) {
  std::vector<To> result(values.size());
  cast(reinterpret_cast<const std::byte*>(values.data()), from,
       reinterpret_cast<std::byte*>(result.data()), to, std::ssize(values), arithmetic);
  return result;
}

// The plain definition of a positive 16-bit float.
double value_of(int code, int mantissa_bits) {
  const int bias = (1 << (14 - mantissa_bits)) - 1;
  const int exponent = code >> mantissa_bits;
  const int mantissa = code % (1 << mantissa_bits) + (exponent > 0 ? 1 << mantissa_bits : 0);
  return std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissa_bits);
}

TEST_P(Kernels, EveryMidpointRoundsToEvenAndItsNeighboursToNearest) {
  for (const auto& [dtype, mantissa_bits, infinity] :
       {std::tuple(DType::kBFloat16, 7, 0x7F80), std::tuple(DType::kFloat16, 10, 0x7C00)}) {
    std::vector<float> floats;
    std::vector<double> doubles;
    std::vector<uint16_t> expected;
    for (int code = 0; code < infinity; ++code) {
      const double middle = (value_of(code, mantissa_bits) + value_of(code + 1, mantissa_bits)) / 2;
      const auto narrow = static_cast<float>(middle);
      floats.insert(floats.end(),
                    {std::nextafter(narrow, 0.0F), -narrow, std::nextafter(narrow, INFINITY)});
      doubles.insert(doubles.end(),
                     {std::nextafter(middle, 0.0), -middle, std::nextafter(middle, 1e300)});
      for (const int rounded : {code, 0x8000 + code + code % 2, code + 1})
        expected.push_back(rounded);
    }
    EXPECT_EQ(cast_all<uint16_t>(floats, DType::kFloat32, dtype), expected);
    EXPECT_EQ(cast_all<uint16_t>(doubles, DType::kFloat64, dtype), expected);

    std::vector<uint16_t> codes(infinity);
    std::iota(codes.begin(), codes.end(), 0);
    const std::vector<float> widened = cast_all<float>(codes, dtype, DType::kFloat32);
    for (const uint16_t code : codes) ASSERT_EQ(widened[code], value_of(code, mantissa_bits));
  }
}

TEST_P(Kernels, NanStaysNanAndOverflowIsCounted) {
  const std::vector<float> values = {std::bit_cast<float>(0x7F800001), INFINITY, 1e6F, -1e6F, 1};
  EXPECT_EQ(cast_all<uint16_t>(values, DType::kFloat32, DType::kBFloat16)[0], 0x7FC0);
  std::vector<uint16_t> halves(values.size());
  EXPECT_EQ(cast(reinterpret_cast<const std::byte*>(values.data()), DType::kFloat32,
                 reinterpret_cast<std::byte*>(halves.data()), DType::kFloat16, 5),
            2);
  EXPECT_EQ(halves, (std::vector<uint16_t>{0x7E00, 0x7C00, 0x7C00, 0xFC00, 0x3C00}));
}

TEST_P(Kernels, ArithmeticIsOneFloat32Operation) {
  const std::vector<float> values = {0.1F, -7, 3e-5F};
  const auto apply = [&](Arithmetic::Op op) {
    return cast_all<float>(values, DType::kFloat32, DType::kFloat32, {op, 3});
  };
  for (size_t i = 0; i < values.size(); ++i) {
    EXPECT_EQ(apply(Arithmetic::Op::kMultiply)[i], values[i] * 3);
    EXPECT_EQ(apply(Arithmetic::Op::kDivide)[i], values[i] / 3);
    EXPECT_EQ(apply(Arithmetic::Op::kAdd)[i], values[i] + 3);
  }
}

// Strides of the axes in a random order, now and then with a gap. Returns the elements spanned.
int64_t random_strides(const Shape& size, std::mt19937& random, Shape& strides) {
  std::vector<size_t> order(size.size());
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  strides.resize(size.size());
  int64_t span = 1;
  for (const size_t axis : order) {
    strides[axis] = span + (random() % 5 == 0 ? 1 : 0);
    span = strides[axis] * size[axis];
  }
  return span;
}

TEST_P(Kernels, StridedCopyEqualsAnElementLoop) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const int64_t element = int64_t{1} << (random() % 5);
    const Shape limits = {1, 1, 700, 40, 14};
    Shape size(random() % 5);
    for (int64_t& extent : size) extent = 1 + static_cast<int64_t>(random() % limits[size.size()]);
    Shape from;
    Shape to;
    std::vector<std::byte> source(random_strides(size, random, from) * element);
    std::vector<std::byte> expected(random_strides(size, random, to) * element);
    std::vector<std::byte> actual = expected;
    for (std::byte& value : source) value = static_cast<std::byte>(random());

    const Box all = Box::whole(size);
    Shape index = all.start;
    do {
      std::memcpy(&expected[offset_in(all, to, index) * element],
                  &source[offset_in(all, from, index) * element], element);
    } while (advance(index, all));
    strided_copy(size, source.data(), from, actual.data(), to, element);
    ASSERT_TRUE(actual == expected) << format_shape(size) << " of " << element << " bytes";
  }
}

TEST_P(Kernels, StatisticsEqualAnElementLoop) {
  std::mt19937 random(2);
  std::normal_distribution<float> normal;
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
    std::vector<float> values(20011);
    for (float& value : values)
      value = random() % 50 == 0 ? -0.0F : rounded_to(dtype, normal(random));
    values[5] = -9;
    values[9000] = NAN;
    values.back() = INFINITY;
    Statistics expected;
    for (const float value : values) {
      expected.zeros += value == 0 ? 1 : 0;
      expected.checksum += std::bit_cast<uint32_t>(value) >> 16;
      expected.sum += std::isfinite(value) ? value : 0;
      expected.squares += std::isfinite(value) ? value * value : 0;
    }
    Statistics actual;
    const std::vector<float> stored = cast_all<float>(values, DType::kFloat32, dtype);
    actual.add(reinterpret_cast<const std::byte*>(stored.data()), dtype, std::ssize(values));
    EXPECT_EQ(
        std::tuple(actual.zeros, actual.nans, actual.infinities, actual.largest, actual.checksum),
        std::tuple(expected.zeros, 1, 1, 9, expected.checksum));
    EXPECT_NEAR(actual.sum, expected.sum, 1e-3);
    EXPECT_NEAR(actual.squares, expected.squares, 1e-1);
  }
}

TEST_P(Kernels, ActivationsEqualTheirDefinitions) {
  std::vector<float> x(101);
  for (size_t i = 0; i < x.size(); ++i) x[i] = 9 * std::sin(static_cast<float>(i));
  x[3] = -200;
  double squares = 0;
  double total = 0;
  for (const double value : x) {
    squares += value * value;
    total += std::exp(value);
  }
  std::vector<float> weights = x;
  std::vector<float> gated(x.size());
  std::vector<float> normed(x.size());
  softmax(weights.data(), 101);
  sigmoid_gate(x.data(), x.data(), gated.data(), 101, 1.5F, 0.25F);
  rms_normalize(x.data(), x.data(), normed.data(), 101, 0.5);
  for (size_t i = 0; i < x.size(); ++i) {
    const double value = x[i];
    EXPECT_NEAR(weights[i], std::exp(value) / total, 1e-7);
    EXPECT_NEAR(gated[i], value * value / (1 + std::exp(-1.5 * value - 0.25 * std::pow(value, 3))),
                2e-5);
    EXPECT_NEAR(normed[i], value * value / std::sqrt(squares / 101 + 0.5), 1e-3);
  }
  x[5] = NAN;
  softmax(x.data(), 101);
  EXPECT_TRUE(std::isnan(x[50]));
}

// Small whole numbers, whose products and sums are exact in any order and in every type.
std::vector<float> small_integers(int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random() % 31) - 15;
  return values;
}

void expect_exact_matvec(DType dtype, bool transposed, int64_t rows, int64_t columns,
                         int64_t depth) {
  const std::vector<float> a = small_integers(rows * depth, 1);
  const std::vector<float> b = small_integers(depth * columns, 2);
  std::vector<std::byte> stored(b.size() * size_of(dtype));
  cast(reinterpret_cast<const std::byte*>(b.data()), DType::kFloat32, stored.data(), dtype,
       std::ssize(b));
  // One more column, which must stay as it is.
  std::vector<float> expected(rows * (columns + 1), 0.5F);
  std::vector<float> actual = expected;
  for (int64_t i = 0; i < rows * columns; ++i) {
    const int64_t row = i / columns;
    const int64_t column = i % columns;
    float sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += a[row * depth + k] * b[transposed ? column * depth + k : k * columns + column];
    expected[row * (columns + 1) + column] = sum;
  }
  matvec(a.data(), {stored.data(), dtype, transposed}, actual.data(), columns + 1, rows, columns,
         depth);
  EXPECT_EQ(actual, expected) << rows << " x " << depth << " x " << columns;
}

TEST_P(Kernels, MatvecEqualsItsDefinition) {
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
    for (const bool transposed : {false, true}) {
      expect_exact_matvec(dtype, transposed, 1, 1, 1);
      expect_exact_matvec(dtype, transposed, 1, 64, 128);
      expect_exact_matvec(dtype, transposed, 3, 83, 50);
      expect_exact_matvec(dtype, transposed, kMostMatvecRows, 5, 99);
    }
  }
}

TEST_P(Kernels, DistancesEqualTheirDefinitions) {
  std::vector<float> actual = small_integers(101, 1);
  std::vector<float> expected = small_integers(101, 2);
  expected[7] = -1e4F;
  SquareSums squares;
  SoftmaxSums softmaxes;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double a = actual[i];
    const double e = expected[i];
    squares = {squares.error + (a - e) * (a - e), squares.size + e * e, squares.product + a * e};
    softmaxes.actual += std::exp(a - 15);
    softmaxes.expected += std::exp(e - 16);
    softmaxes.weighted_gap += std::exp(e - 16) * (e - a);
  }
  const SquareSums found = sum_squares(actual.data(), expected.data(), 101);
  EXPECT_EQ(std::tie(found.error, found.size, found.product),
            std::tie(squares.error, squares.size, squares.product));
  const auto sum = [&] { return sum_softmaxes({actual.data(), 15}, {expected.data(), 16}, 101); };
  EXPECT_NEAR(sum().actual, softmaxes.actual, 1e-12);
  EXPECT_NEAR(sum().expected, softmaxes.expected, 1e-12);
  EXPECT_NEAR(sum().weighted_gap, softmaxes.weighted_gap, 1e-12);
  EXPECT_EQ(sum().largest_gap, 1e4 + actual[7]);
  for (const float odd : {NAN, -INFINITY}) {
    actual[7] = odd;
    EXPECT_FALSE(std::isfinite(sum().weighted_gap));
  }
}

TEST(Crc32c, MatchesTheCheckValueInPieces) {
  EXPECT_EQ(crc32c("123456789", 9), 0xE3069283);
  EXPECT_EQ(crc32c("6789", 4, crc32c("12345", 5)), 0xE3069283);
}

}  // namespace
}  // namespace tensorferry
