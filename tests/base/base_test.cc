#include <gtest/gtest.h>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "base/units.h"

namespace tensorferry {
namespace {

TEST(Units, SizesAreDecimalOnlyWithAPlainB) {
  EXPECT_EQ(parse_bytes("5GB", "size"), 5'000'000'000);
  EXPECT_EQ(parse_bytes("1.5 GiB", "size"), 3 * kGiB / 2);
  EXPECT_EQ(parse_bytes("2g", "size"), 2 * kGiB);
  for (const char* bad : {"", "GB", "-1GB", "1XB", "nan", "1e30"}) {
    EXPECT_THROW(parse_bytes(bad, "size"), InputError) << bad;
  }
}

TEST(Text, LayerTwoComesBeforeLayerTen) {
  EXPECT_TRUE(natural_less("layers_2.mlp", "layers_10.attention"));
  EXPECT_FALSE(natural_less("layers_10", "layers_2"));
}

TEST(Text, ControlCharactersAreEscaped) { EXPECT_EQ(printable("a\x1b[2J\n"), "a\\x1b[2J\n"); }

TEST(Shape, PiecesDivideWhereTheyCan) {
  EXPECT_EQ(contiguous_slab({151936, 1024}, 4 << 20), (Shape{2374, 1024}));
  EXPECT_EQ(contiguous_slab({7, 9001, 10}, 50'000), (Shape{1, 4501, 10}));
}

}  // namespace
}  // namespace tensorferry
