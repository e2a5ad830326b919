#include "config/loader/resolve.h"

#include <gtest/gtest.h>

#include "config/loader/constraints.h"
#include "run_check/planned_run.h"
#include "temporary_folder.h"

namespace tensorferry {
namespace {

Config resolved(Strings words, std::optional<int64_t> devices = std::nullopt) {
  Notes notes;
  return resolve({.words = std::move(words)}, devices, notes);
}

TEST(Resolve, EachValueHasItsTypeAndItsOrigin) {
  Notes notes;
  const Config config = resolve(
      {.words = {"model_name=qwen3-8b", "steps='12'"}, .environment = {{"M_LEARNING_RATE", "0.5"}}},
      std::nullopt, notes);
  const std::map<std::string, std::pair<Json, std::string>> expected = {
      {"steps", {12, "argument"}},
      {"learning_rate", {0.5, "M_LEARNING_RATE"}},
      {"base_emb_dim", {4096, "models/qwen3-8b.yml"}},
      {"packing", {true, "base.yml"}},
      {"emb_dim", {4096, "derived"}}};
  for (const auto& [key, wanted] : expected)
    EXPECT_EQ(std::pair(config[key], config.origins.at(key)), wanted) << key;
  EXPECT_EQ(config.chosen, (std::set<std::string>{"learning_rate", "model_name", "steps"}));
  EXPECT_EQ(config.settings().integer("steps"), 12);
  EXPECT_TRUE(notes.take().empty());
}

TEST(Resolve, BatchesFollowTheDevices) {
  const Config config = resolved({"per_device_batch_size=0.5", "gradient_accumulation_steps=3"}, 8);
  EXPECT_EQ(config.integer("micro_batch_size_to_train_on"), 4);
  EXPECT_EQ(config.integer("global_batch_size_to_train_on"), 12);
  EXPECT_EQ(config.integer("global_batch_size_to_load"), 24);
}

TEST(Resolve, AnArgumentMayContradictTheModelOnlyWhenItSaysSo) {
  Strings words = {"model_name=llama3.1-8b", "base_emb_dim=64"};
  EXPECT_THROW(resolved(words), InputError);
  words.emplace_back("override_model_config=true");
  EXPECT_EQ(resolved(words).integer("emb_dim"), 64);
}

TEST(Resolve, ASecretIsNeverShown) {
  EXPECT_EQ(resolved({"hf_access_token=s3cret"}).show("hf_access_token"),
            "hf_access_token=(hidden)");
}

TEST(Resolve, APipelineThatDoesNotFitNamesItsSettings) {
  const std::vector<Violation> found =
      pipeline_violations(resolved({"ici_pipeline_parallelism=4", "num_pipeline_repeats=3"}, 4));
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(found[0].message,
            "4 stages x num_pipeline_repeats=3 x num_layers_per_pipeline_stage=1 is not "
            "pipeline_parallel_layers=16");
  EXPECT_EQ(found[0].fix, "Use num_layers_per_pipeline_stage=1 num_pipeline_repeats=4.");
}

// The value has a full stop and a space in it, so the remedy cannot be found in the text.
TEST(Resolve, AWarningsRemedyBecomesTheFixOfItsFinding) {
  const TemporaryFolder folder;
  const Path file = folder.path() / "run.yml";
  write_file(file, "base_config: base.yml\nmodel_name: llama3.1-8b\ndecoder_block: A. B\n");
  Notes notes;
  const Report report = check_run({.file = file}, std::nullopt, false, notes);
  ASSERT_EQ(report.checks[0].findings.size(), 1);
  const Finding& finding = report.checks[0].findings[0];
  EXPECT_EQ(finding.message,
            file.string() +
                " sets decoder_block=\"A. B\", but MaxText will use decoder_block=llama2, because "
                "models/llama3.1-8b.yml overrides it");
  EXPECT_EQ(finding.fix,
            "To keep your value, pass the arguments override_model_config=true "
            "decoder_block=\"A. B\".");
}

}  // namespace
}  // namespace tensorferry
