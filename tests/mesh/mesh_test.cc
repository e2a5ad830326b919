#include "mesh/mesh.h"

#include <gtest/gtest.h>

#include "mesh/fit.h"

namespace tensorferry {
namespace {

Mesh mesh_with(const Overrides& overrides, std::optional<int64_t> devices) {
  return {Settings().with(overrides), Settings(), devices};
}

AxisRules only_rules(const std::string& rules) {
  return {Settings().with({{kAxisRulesKey, rules}, {"override_logical_axis_rules", "true"}}),
          Settings()};
}

bool accept_any(const Overrides& /*sizes*/) { return true; }

TEST(Mesh, TheOpenAxisTakesTheDevicesThatAreLeft) {
  const Overrides sizes = {{"ici_tensor_parallelism", "4"}};
  EXPECT_EQ(mesh_with(sizes, 32).active_axes(), (Strings{"fsdp=8", "tensor=4"}));
  EXPECT_EQ(mesh_with(sizes, std::nullopt).active_axes(), Strings{"tensor=4"});
  EXPECT_EQ(mesh_with(sizes, std::nullopt).devices(), 4);
}

TEST(Mesh, AnAxisIsItsIciSizeTimesItsDcnSize) {
  const Split split = mesh_with({{"dcn_fsdp_parallelism", "2"}}, 16).split_on("fsdp");
  EXPECT_EQ(split.shards, 16);
  EXPECT_EQ(split.causes, (Strings{"dcn_fsdp_parallelism=2", "ici_fsdp_parallelism=8"}));
}

TEST(Mesh, RefusesSizesThatTheDevicesCannotForm) {
  EXPECT_THROW(mesh_with({{"ici_tensor_parallelism", "3"}}, 8), MeshError);
  EXPECT_THROW(mesh_with({{"ici_tensor_parallelism", "-1"}}, 8), MeshError);
  EXPECT_THROW(mesh_with({{"ici_fsdp_parallelism", "4"}}, 8), MeshError);
  EXPECT_THROW(mesh_with({{"dcn_data_parallelism", "3"}}, 8), MeshError);
}

TEST(Mesh, SplitsEachDimensionByItsLogicalAxis) {
  const Mesh mesh(Settings().with({{"ici_tensor_parallelism", "2"}}),
                  only_rules("[[embed,[fsdp,data]],[mlp,tensor]]"), 8);
  const std::vector<Split> splits = mesh.splits({"embed", "layers", "mlp"});
  ASSERT_EQ(splits.size(), 3);
  EXPECT_EQ(splits[0].shards, 4);
  EXPECT_EQ(splits[1].shards, 1);
  EXPECT_EQ(splits[2].causes, Strings{"ici_tensor_parallelism=2"});
}

TEST(AxisRules, AMeshAxisThatIsTakenLeavesTheNextRuleToApply) {
  const AxisRules rules = only_rules("[[mlp,tensor],[embed,[fsdp,tensor]],[embed,fsdp]]");
  EXPECT_EQ(rules.place({"embed"}), (std::vector<Strings>{{"fsdp", "tensor"}}));
  EXPECT_EQ(rules.place({"embed", "mlp"}), (std::vector<Strings>{{"fsdp"}, {"tensor"}}));
}

TEST(AxisRules, ANewRuleReplacesOnlyThoseOfItsName) {
  const AxisRules usual({}, {});
  const AxisRules rules(Settings().with({{kAxisRulesKey, "[[embed,data]]"}}), {});
  EXPECT_EQ(rules.place({"embed"})[0], Strings{"data"});
  EXPECT_TRUE(is_one_of("tensor", rules.place({"mlp"})[0]));
  EXPECT_EQ(rules.place({"mlp"}), usual.place({"mlp"}));
  EXPECT_THROW(only_rules("[[embed,nowhere]]"), MeshError);
}

TEST(MeshFit, OffersTheNearestSizeThatDividesEveryExtent) {
  MeshFit fit(Settings().with({{"ici_tensor_parallelism", "16"}}), {"fsdp", "tensor"}, 64, 1);
  EXPECT_EQ(fit.sizes(), (MeshFit::Sizes{4, 16}));
  fit.require_divided(32, {"tensor"});
  fit.require_divided(24, {"tensor"});
  EXPECT_EQ(fit.nearest({}, accept_any), (Overrides{{"ici_tensor_parallelism", "8"}}));
  const auto not_eight = [](const Overrides& sizes) { return sizes.begin()->second != "8"; };
  EXPECT_EQ(fit.nearest({}, not_eight), (Overrides{{"ici_tensor_parallelism", "4"}}));
}

TEST(MeshFit, UsesAnIdleAxisOnlyIfItIsSpare) {
  MeshFit fit(Settings(), {"data", "fsdp"}, 8, 1);
  fit.require_divided(4, {"fsdp"});
  EXPECT_EQ(fit.nearest({}, accept_any), std::nullopt);
  EXPECT_EQ(fit.nearest({"data"}, accept_any), (Overrides{{"ici_data_parallelism", "2"}}));
}

TEST(MeshFit, CountsTheElementsThatMissAnActiveAxis) {
  MeshFit fit(Settings(), {"data", "fsdp", "tensor"}, std::nullopt, std::nullopt);
  fit.add_elements(100, {"fsdp", "tensor"});
  fit.add_elements(7, {"fsdp"});
  EXPECT_EQ(fit.replicated({2, 4, 1}), 0);
  EXPECT_EQ(fit.replicated({1, 4, 2}), 7);
}

}  // namespace
}  // namespace tensorferry
