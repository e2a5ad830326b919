#include "moe/group_rules.h"

#include <gtest/gtest.h>

#include <limits>
#include <random>
#include <sstream>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"

namespace tensorferry::moe {
namespace {

GroupRule rule_of(std::string_view recipe, GemmShape shape) {
  return make_rule({parse_recipe(recipe), shape});
}

std::string violation(const GroupRule& rule, const Shape& sizes) {
  return find_violation(rule, sizes).value_or("");
}

TEST(GroupRules, AlignmentFollowsFromTheRecipeAndTheStaticShape) {
  EXPECT_EQ(rule_of("bf16", {7, 5, 3}).alignment, 1);
  EXPECT_EQ(rule_of("fp8", {128, 128, 128}).alignment, 16);
  EXPECT_EQ(rule_of("mxfp8", {128, 128, 128}).alignment, 128);
  EXPECT_EQ(rule_of("mxfp8", {96, 128, 128}).alignment, 32);
  EXPECT_EQ(rule_of("mxfp8", {128, 96, 128}).alignment, 32);
  EXPECT_EQ(rule_of("mxfp8", {128, 128, 96}).alignment, 32);
  EXPECT_EQ(rule_of("mxfp8_v1", {128, 128, 128}).alignment, 32);
  EXPECT_EQ(make_rule({Recipe::kMxfp8, GemmShape{128, 128, 128}, 8}).alignment, 8);
  EXPECT_THROW(rule_of("mxfp8_v2", {96, 128, 128}), InputError);
  EXPECT_THROW(rule_of("mxfp8", {128, 48, 128}), InputError);
  EXPECT_THROW(rule_of("fp8", {128, 128, 8}), InputError);
  EXPECT_THROW(rule_of("nvfp4", {128, 128, 128}), InputError);
}

TEST(GroupRules, OnlyV1NeedsEveryRowInAGroup) {
  for (const char* recipe : {"bf16", "fp8", "mxfp8", "mxfp8_v1"}) {
    const GroupRule rule = rule_of(recipe, {256, 128, 128});
    EXPECT_EQ(violation(rule, {0, 256, 0}), "");
    EXPECT_EQ(violation(rule, {128, 0}).empty(), recipe != std::string("mxfp8_v1"));
    EXPECT_TRUE(contains(violation(rule, {128, 256}), "sum is 384"));
    EXPECT_TRUE(contains(violation(rule, {384, -128}), "sizes[1] = -128 (negative)"));
    EXPECT_NE(violation(rule, {}), "");
  }
}

TEST(GroupRules, TheMessageGivesOffendersReasonAndRemedy) {
  EXPECT_EQ(violation(rule_of("mxfp8", {256, 128, 128}), {32, 128, 96}),
            "Invalid group sizes. 2 of 3 sizes are invalid: sizes[0] = 32 (between 0 and 128), "
            "sizes[2] = 96 (between 0 and 128). The alignment is 128: the MXFP8 V2 kernel works on "
            "whole tiles of rows, and recipe 'mxfp8' selects it because (M, K, N) = (256, 128, "
            "128) are all multiples of 128. The nearest sizes that would do are [0, 128, 128]. To "
            "keep every row in its group, pad with tensorferry.jax.pad_groups.");
  const std::string many = violation(rule_of("fp8", {1024, 16, 16}), Shape(40, 17));
  EXPECT_TRUE(contains(many, "40 of 40 sizes"));
  EXPECT_TRUE(contains(many, "sizes[15] = 17 (between 16 and 32) and 24 more"));
  EXPECT_TRUE(contains(many, "change [0] to 16, "));
  EXPECT_TRUE(contains(violation(rule_of("mxfp8", {100, 32, 32}), {64, 32}), "No sizes would do"));
}

TEST(GroupRules, SumsDoNotWrapRound) {
  constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
  EXPECT_TRUE(contains(violation(rule_of("bf16", {8, 1, 1}), {kMax, kMax, 10}),
                       "sum is 18446744073709551624"));
}

TEST(GroupRules, TheSizesThatAreSuggestedPass) {
  std::mt19937 random(1);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  const std::string lead = "would do are [";
  int suggested = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const int64_t alignment = 1 + below(40);
    const bool exact = below(2) == 0;
    const GroupRule rule = {alignment, exact ? alignment * below(20) : below(600), exact};
    Shape sizes(1 + below(8));
    for (int64_t& size : sizes) size = below(200) - 20;
    const std::string message = violation(rule, sizes);
    if (message.empty()) continue;
    std::istringstream text(message.substr(message.find(lead) + lead.size()));
    for (int64_t& size : sizes) (text >> size).ignore();
    ASSERT_TRUE(text) << message;
    ASSERT_EQ(violation(rule, sizes), "") << message;
    ++suggested;
  }
  EXPECT_GT(suggested, 4000);
}

}  // namespace
}  // namespace tensorferry::moe
