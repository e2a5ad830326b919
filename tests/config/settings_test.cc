#include "config/settings/settings.h"

#include <gtest/gtest.h>

#include "base/json.h"

namespace tensorferry {
namespace {

Settings one_setting(const std::string& key, const std::string& spelling) {
  return Settings().with({{key, spelling}});
}

TEST(Settings, LaterValuesReplaceEarlierOnesAndLeaveTheOriginalAlone) {
  const Settings first = Settings().with({{"head_dim", "64"}, {"steps", "1"}, {"vocab_size", "9"}});
  const Settings second = first.with({{"base_emb_dim", "8"}, {"steps", "2"}});
  EXPECT_EQ(second.own_keys(), (Strings{"base_emb_dim", "head_dim", "steps", "vocab_size"}));
  EXPECT_EQ(second.integer("steps"), 2);
  EXPECT_EQ(second.integer("vocab_size"), 9);
  EXPECT_EQ(first.integer("steps"), 1);
  EXPECT_EQ(first.integer("base_emb_dim"), 2048);
}

TEST(Settings, KeepsTheSpellingBesideTheValue) {
  const Settings settings = Settings().with({{"steps", "1_000"}, {"run_name", "'007'"}});
  EXPECT_EQ(settings.spelling("steps"), "1_000");
  EXPECT_EQ(settings["steps"], 1000);
  EXPECT_EQ(settings.spelling("run_name"), "'007'");
  EXPECT_EQ(settings.text("run_name"), "007");
  EXPECT_EQ(settings["run_name"], "007");
}

TEST(Settings, TypedValuesAreReadLikeSpelledOnes) {
  Settings settings;
  settings.set("scan_layers", false);
  settings.set("mlp_activations", Json::array({"gelu", "linear"}));
  settings.set("head_dim", 1);
  settings.set("head_dim", 96);
  EXPECT_FALSE(settings.flag("scan_layers"));
  EXPECT_EQ(settings.positive("head_dim"), 96);
  EXPECT_EQ(settings.spelling("mlp_activations"), "[gelu,linear]");
  EXPECT_EQ(settings.list("mlp_activations"), (Strings{"gelu", "linear"}));
  EXPECT_EQ(settings.own_keys(), (Strings{"head_dim", "mlp_activations", "scan_layers"}));
}

TEST(Settings, OnlyTypedReadsFallBackOnTheDefaults) {
  const Settings settings;
  EXPECT_EQ(settings.integer("head_dim"), 128);
  EXPECT_FALSE(settings.contains("head_dim"));
  EXPECT_TRUE(settings["head_dim"].is_null());
  EXPECT_THROW(settings.text("no_such_key"), std::logic_error);
}

TEST(Settings, NumbersAreReadAsMaxTextReadsThem) {
  const std::map<std::string, double> cases = {{"010", 8},   {"0x10", 16}, {"08", 8},
                                               {"1e4", 1e4}, {"'12'", 12}, {"-.5", -0.5}};
  for (const auto& [spelling, value] : cases)
    EXPECT_EQ(one_setting("rope_factor", spelling).number("rope_factor"), value) << spelling;
  for (const char* bad : {"", "true", "many", ".inf", "[1]", "None"})
    EXPECT_THROW(one_setting("head_dim", bad).number("head_dim"), InputError) << bad;
  EXPECT_EQ(one_setting("final_logits_soft_cap", "None").number("final_logits_soft_cap"), 0);
  EXPECT_THROW(one_setting("head_dim", "1.5").integer("head_dim"), InputError);
  EXPECT_THROW(one_setting("head_dim", "0").positive("head_dim"), InputError);
}

TEST(Settings, FlagsTakeEveryWordThatPydanticTakes) {
  for (const char* yes : {"true", "True", "tRuE", "on", "y", "1", "'true'"})
    EXPECT_TRUE(one_setting("fused_qkv", yes).flag("fused_qkv")) << yes;
  for (const char* no : {"false", "No", "f", "0"})
    EXPECT_FALSE(one_setting("scan_layers", no).flag("scan_layers")) << no;
  EXPECT_THROW(one_setting("scan_layers", "2").flag("scan_layers"), InputError);
}

TEST(Settings, RulesHaveNoAxisOneAxisOrSeveral) {
  const Settings settings = one_setting(kAxisRulesKey, "[[a,null],[b,fsdp],[c,['data', tensor]]]");
  const std::vector<std::pair<std::string, Strings>> expected = {
      {"a", {}}, {"b", {"fsdp"}}, {"c", {"data", "tensor"}}};
  EXPECT_EQ(settings.rules(kAxisRulesKey), expected);
  EXPECT_THROW(one_setting(kAxisRulesKey, "[[a]]").rules(kAxisRulesKey), InputError);
  EXPECT_THROW(one_setting("mesh_axes", "data").list("mesh_axes"), InputError);
}

TEST(Settings, EqualityGoesByMeaning) {
  const Settings settings = Settings().with(
      {{"rope_max_timescale", "10_000"}, {"mlp_activations", "[a,b]"}, {"run_name", "1"}});
  EXPECT_TRUE(settings.equals("rope_max_timescale", "1e4"));
  EXPECT_FALSE(settings.equals("rope_max_timescale", "1e5"));
  EXPECT_TRUE(settings.equals("mlp_activations", "[\"a\", 'b']"));
  EXPECT_FALSE(settings.equals("mlp_activations", "[b,a]"));
  EXPECT_TRUE(settings.equals("scan_layers", "Yes"));
  EXPECT_FALSE(settings.equals("run_name", "1.0"));
}

TEST(Overrides, AreCheckedAndQuotedForAShell) {
  const Overrides read = parse_overrides({"steps=1", "prompt='a b'", "steps=2"});
  EXPECT_EQ(format_overrides(read), "prompt='a b' steps=2");
  EXPECT_THROW(parse_overrides({"stepz=1"}), InputError);
  EXPECT_THROW(parse_overrides({"steps"}), InputError);
}

}  // namespace
}  // namespace tensorferry
