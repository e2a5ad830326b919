#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "formats/chunk_reader.h"
#include "formats/quantized/quantized.h"
#include "kernels/cast.h"
#include "kernels/dequantize.h"
#include "kernels/low_rank.h"

namespace tensorferry {
namespace {

class ComputedWeights : public testing::TestWithParam<int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};
INSTANTIATE_TEST_SUITE_P(Targets, ComputedWeights,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()));

std::vector<float> widened(const std::vector<std::byte>& bytes, DType dtype) {
  std::vector<float> values(bytes.size() / size_of(dtype));
  widen(bytes.data(), dtype, values.data(), std::ssize(values));
  return values;
}

bool same(float a, float b) {
  return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b) ||
         (std::isnan(a) && std::isnan(b));
}

TEST_P(ComputedWeights, EveryFp8CodeEqualsThePlainVersion) {
  constexpr int64_t kBlock = 261;
  constexpr int64_t kStart = 3;
  const std::vector<float> scales = {0.0123F, 1, 1.00390625F, -3e-39F, 3e37F, 0, INFINITY, NAN};
  std::vector<uint8_t> codes(scales.size() * kBlock - kStart);
  std::iota(codes.begin(), codes.end(), 0);
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    std::vector<std::byte> bytes(codes.size() * size_of(dtype));
    dequantize_fp8(codes.data(), std::ssize(codes), scales.data(), kBlock, kStart, bytes.data(),
                   dtype);
    const std::vector<float> values = widened(bytes, dtype);
    for (size_t i = 0; i < codes.size(); ++i) {
      const float expected = rounded_to(dtype, plain_fp8(codes[i], scales[(i + kStart) / kBlock]));
      ASSERT_TRUE(same(values[i], expected)) << i << ": " << values[i] << " for " << expected;
    }
  }
}

Tensor bytes_tensor(const Shape& shape, const std::vector<uint8_t>& bytes) {
  return plain_tensor({"", DType::kUInt8, shape},
                      Extent::in_memory("memory", {bytes.begin(), bytes.end()}));
}

TEST_P(ComputedWeights, EveryMxfp4ByteAndScaleEqualsThePlainVersionFromAnyStart) {
  const Shape groups = {2, 128, 16};
  std::vector<uint8_t> codes(element_count(groups) * 16);
  std::iota(codes.begin(), codes.end(), 0);
  std::vector<uint8_t> scales(element_count(groups));
  for (size_t i = 0; i < scales.size(); ++i) scales[i] = i / 16;
  const Tensor tensor = dequantized("", {bytes_tensor({2, 128, 16, 16}, codes),
                                         bytes_tensor(groups, scales),
                                         Coding::kMxfp4,
                                         {2, 128, 512},
                                         {1, kMxfp4Group}});
  EXPECT_EQ(tensor.shape, (Shape{2, 512, 128}));

  const ChunkTable table = tensor.storage->chunks();
  EXPECT_EQ(table.from_stored(table.grid.shape()), tensor.shape);
  std::vector<std::byte> bytes(tensor.bytes());
  std::mt19937 random(1);
  for (ChunkReader reader(table, 0); reader.remaining() > 0;) {
    reader.read(&bytes[reader.position()],
                std::min<int64_t>(reader.remaining(), random() % 200 * 2));
  }
  const std::vector<float> values = widened(bytes, DType::kBFloat16);
  for (size_t i = 0; i < values.size(); ++i) {
    ASSERT_TRUE(same(values[i], plain_mxfp4((codes[i / 2] >> (i % 2 * 4)) % 16, scales[i / 32])))
        << i;
  }
}

TEST_P(ComputedWeights, ALowRankUpdateEqualsALoop) {
  constexpr int64_t kRows = 7;
  constexpr int64_t kColumns = 300;
  constexpr int64_t kRank = 5;
  std::mt19937 random(1);
  // Small whole numbers add up exactly, in any order.
  const auto numbers = [&](int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(random() % 41) - 20;
    return values;
  };
  const std::vector<float> a = numbers(kRows * kRank);
  const std::vector<float> b = numbers(kRank * kColumns);
  std::vector<float> values = numbers(kRows * kColumns);
  std::vector<float> expected = values;
  for (int64_t i = 0; i < kRows * kColumns; ++i) {
    for (int64_t k = 0; k < kRank; ++k) {
      expected[i] += 1.5F * a[i / kColumns * kRank + k] * b[k * kColumns + i % kColumns];
    }
  }
  add_low_rank(values.data(), a.data(), b.data(), kRows, kColumns, kRank, 1.5);
  EXPECT_EQ(values, expected);
}

}  // namespace
}  // namespace tensorferry
