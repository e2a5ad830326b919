#include "moe/mxfp8.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "base/error.h"

namespace tensorferry::moe {
namespace {

using Bytes = std::vector<uint8_t>;
using Values = std::vector<float>;

// Runs each test on every instruction set that this machine has.
class Mxfp8 : public testing::TestWithParam<int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};
INSTANTIATE_TEST_SUITE_P(Targets, Mxfp8, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()));

// The plain definition of the swizzle.
int64_t swizzled_offset(ScaleMatrix matrix, int64_t row, int64_t column) {
  const int64_t r = matrix.colwise ? column : row;
  const int64_t c = matrix.colwise ? row : column;
  const int64_t across = ceil_div(matrix.colwise ? matrix.rows : matrix.columns, 4);
  return 512 * (r / 128 * across + c / 4) + 16 * (r % 32) + 4 * (r % 128 / 32) + c % 4;
}

struct Block {
  int64_t start;
  int64_t stride;
  int64_t scale;
};

std::vector<Block> blocks_of(const ScaleLayout& layout) {
  const auto [rows, columns, colwise] = layout.matrix();
  std::vector<Block> blocks;
  for (const auto& [first_row, scales, size, offset] : layout.groups()) {
    for (int64_t i = 0; i < scales.rows; ++i) {
      for (int64_t j = 0; j < scales.columns; ++j) {
        blocks.push_back(
            {first_row * columns + (colwise ? 32 * i * columns + j : i * columns + 32 * j),
             colwise ? columns : 1,
             offset +
                 (layout.swizzled() ? swizzled_offset(scales, i, j) : i * scales.columns + j)});
      }
    }
  }
  return blocks;
}

// With empty groups, rows in no group, and widths that fill no tile or vector.
ScaleLayout random_layout(std::mt19937& random) {
  const bool colwise = random() % 2 == 0;
  Shape sizes(1 + random() % 4);
  for (int64_t& size : sizes) {
    size = random() % 4 == 0 ? 0 : random() % (colwise ? 7 : 200) * (colwise ? 32 : 1);
  }
  const int64_t rows = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  const int64_t columns = colwise ? 1 + random() % 150 : 32 * (1 + random() % 6);
  if (random() % 4 == 0) return ScaleLayout::plain({rows, columns, colwise});
  return ScaleLayout::grouped({rows + static_cast<int64_t>(random() % 3), columns, colwise}, sizes);
}

// Blocks of every size, subnormal ones too. Short mantissas make ties and exact scales common.
Values random_values(const ScaleLayout& layout, std::mt19937& random) {
  Values values(layout.matrix().size(), 1.0F);
  for (const Block& block : blocks_of(layout)) {
    const int top = static_cast<int>(random() % 255);
    const uint32_t kept = random() % 50 == 0 ? 0x80000000 : ~0U << (random() % 2 * 19);
    for (int64_t i = 0; i < kBlock; ++i) {
      const uint32_t exponent = std::max(top - static_cast<int>(random() % 36), 0);
      const uint32_t bits = ((random() & 0x807FFFFF) | exponent << 23) & kept;
      values[block.start + i * block.stride] = std::bit_cast<float>(bits);
    }
    if (random() % 50 == 0) {
      values[block.start + random() % kBlock * block.stride] = random() % 2 ? NAN : -INFINITY;
    }
  }
  return values;
}

Bytes random_bytes(int64_t count, std::mt19937& random) {
  Bytes bytes(count);
  for (uint8_t& byte : bytes) byte = random();
  return bytes;
}

void expect_quantized_plainly(const ScaleLayout& layout, Format format, std::mt19937& random) {
  const Values values = random_values(layout, random);
  Bytes plain_data(values.size());
  Bytes plain_scales(layout.bytes());
  for (const auto& [start, stride, scale] : blocks_of(layout)) {
    plain_scales.at(scale) = quantize_block(&values[start], stride, format, &plain_data[start]);
  }
  Bytes data(values.size(), 0xAA);
  Bytes scales(layout.bytes(), 0xAA);
  quantize(reinterpret_cast<const std::byte*>(values.data()), DType::kFloat32, layout, format,
           data.data(), scales, 3);
  ASSERT_EQ(scales, plain_scales);
  ASSERT_EQ(data, plain_data);
}

// Any bytes will do as elements, scales and padding.
void expect_dequantized_plainly(const ScaleLayout& layout, Format format, std::mt19937& random) {
  const Bytes data = random_bytes(layout.matrix().size(), random);
  const Bytes scales = random_bytes(layout.bytes(), random);
  Values plain(data.size());
  for (const auto& [start, stride, scale] : blocks_of(layout)) {
    dequantize_block(&data[start], scales.at(scale), stride, format, &plain[start]);
  }
  Values values(data.size(), 7.0F);
  dequantize(data.data(), scales, layout, format, values.data(), 3);
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i]) && std::isnan(plain[i])) continue;
    ASSERT_EQ(std::bit_cast<uint32_t>(values[i]), std::bit_cast<uint32_t>(plain[i])) << i;
  }
}

TEST_P(Mxfp8, KernelsAgreeWithThePlainBlocks) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 40; ++trial) {
    SCOPED_TRACE(trial);
    const ScaleLayout layout = random_layout(random);
    expect_quantized_plainly(layout, trial % 2 == 0 ? kE4M3 : kE5M2, random);
    expect_dequantized_plainly(layout, trial % 2 == 0 ? kE4M3 : kE5M2, random);
  }
}

TEST_P(Mxfp8, WideTensorsOnSeveralThreadsAgreeToo) {
  std::mt19937 random(2);
  for (const bool colwise : {false, true}) {
    const ScaleLayout layout = ScaleLayout::grouped({256, 2112, colwise}, Shape{160, 0, 96});
    expect_quantized_plainly(layout, kE4M3, random);
    expect_dequantized_plainly(layout, kE4M3, random);
  }
}

TEST_P(Mxfp8, SwizzleFollowsTheFormulaAndUnswizzleUndoesIt) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 40; ++trial) {
    const ScaleMatrix matrix = {static_cast<int64_t>(random() % 300),
                                static_cast<int64_t>(random() % 300), trial % 2 == 0};
    const Bytes plain = random_bytes(matrix.rows * matrix.columns, random);
    Bytes expected(matrix.swizzled_bytes());
    for (int64_t i = 0; i < std::ssize(plain); ++i) {
      expected.at(swizzled_offset(matrix, i / matrix.columns, i % matrix.columns)) = plain[i];
    }
    Bytes swizzled(expected.size(), 0xAA);
    swizzle(plain.data(), matrix, swizzled.data());
    ASSERT_EQ(swizzled, expected);
    Bytes restored(plain.size());
    unswizzle(swizzled.data(), matrix, restored.data());
    ASSERT_EQ(restored, plain);
  }
}

TEST(Mxfp8Layout, TheWorstCaseHoldsAnySizes) {
  std::mt19937 random(4);
  for (int trial = 0; trial < 1000; ++trial) {
    const ScaleLayout layout = random_layout(random);
    ASSERT_LE(layout.bytes(), layout.worst_case_bytes());
  }
}

TEST(Mxfp8Layout, AWorstCaseThatWouldOverflowIsRefused) {
  const ScaleLayout layout = ScaleLayout::grouped({1, int64_t{1} << 44, false}, Shape(1 << 17, 0));
  EXPECT_THROW(layout.worst_case_bytes(), InputError);
}

TEST(Mxfp8Layout, AScaleBufferOneByteShortIsRefused) {
  const ScaleLayout layout = ScaleLayout::grouped({64, 32, false}, Shape{32, 32});
  const Bytes data(64 * 32);
  Values values(data.size());
  EXPECT_THROW(dequantize(data.data(), Bytes(1023), layout, kE4M3, values.data(), 1), InputError);
}

}  // namespace
}  // namespace tensorferry::moe
