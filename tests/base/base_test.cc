#include <gtest/gtest.h>

#include "base/error.h"
#include "base/json_members.h"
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

TEST(Text, NumbersAreWholeWhereverNamesPart) {
  const Strings sorted = {"experts.1",    "experts.1.w",  "experts.1_w",     "experts.9.w",
                          "experts.12.w", "experts.19.a", "experts.100",     "experts.w",
                          "experts.w2",   "experts.w10",  "experts.\xc3\xa9"};
  for (size_t i = 0; i < sorted.size(); ++i) {
    for (size_t j = 0; j < sorted.size(); ++j)
      EXPECT_EQ(natural_less(sorted[i], sorted[j]), i < j) << sorted[i] << " " << sorted[j];
  }
}

TEST(Json, MembersAreHandedOverAndTheRestIsKept) {
  const char* text =
      R"({"a": {"map": {"q\\": "True"}}, "map": {"x": [1, {"y\"": True}], "x": 2.5}})";
  Json seen = Json::array();
  const auto visit = [&](const std::string& name, const Json& value) {
    seen.push_back(Json::array({name, value}));
  };
  EXPECT_EQ(parse_json_members(text, "text", "map", visit).dump(),
            R"({"a":{"map":{"q\\":"True"}},"map":{}})");
  EXPECT_EQ(seen.dump(), R"([["x",[1,{"y\"":true}]],["x",2.5]])");
  EXPECT_THROW(parse_json_members("[1]", "text", std::nullopt, visit), InputError);
  EXPECT_THROW(parse_json_members(R"({"map": {}, "map": {}})", "text", "map", visit), InputError);
}

TEST(Shape, CellsThatABoxTouchesAreThoseThatOverlapIt) {
  const Grid grid({5, 3, 7}, {2, 3, 2});
  const Box starts = Box::whole(grid.shape());
  Box box = starts;
  do {
    for (const Shape& size : {Shape{1, 1, 1}, Shape{3, 2, 1}, Shape{2, 1, 4}, grid.shape()}) {
      const Box inside = intersect({box.start, size}, starts);
      std::vector<int64_t> expected;
      for (int64_t cell = 0; cell < grid.size(); ++cell) {
        if (overlaps(grid.box(cell), inside)) expected.push_back(cell);
      }
      EXPECT_EQ(grid.cells_touching(inside), expected);
    }
  } while (advance(box.start, starts));
  EXPECT_EQ(Grid({}, {}).cells_touching({}), std::vector<int64_t>{0});
}

TEST(Text, ControlCharactersAreEscaped) { EXPECT_EQ(printable("a\x1b[2J\n"), "a\\x1b[2J\n"); }

TEST(Shape, PiecesDivideWhereTheyCan) {
  EXPECT_EQ(contiguous_slab({151936, 1024}, 4 << 20), (Shape{2374, 1024}));
  EXPECT_EQ(contiguous_slab({7, 9001, 10}, 50'000), (Shape{1, 4501, 10}));
}

}  // namespace
}  // namespace tensorferry
