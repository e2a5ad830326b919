#include "identify/identify.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "base/json.h"
#include "identify/choose_settings.h"
#include "model/hf_model.h"

namespace tensorferry {
namespace {

// Qwen/Qwen3-8B's config.json, with some members replaced.
Architecture published_qwen3_8b(const char* changes = "{}") {
  Json config = Json::parse(R"({
    "model_type": "qwen3", "hidden_size": 4096, "intermediate_size": 12288, "head_dim": 128,
    "num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8,
    "vocab_size": 151936, "rms_norm_eps": 1e-6, "rope_theta": 1000000, "hidden_act": "silu",
    "max_position_embeddings": 40960, "tie_word_embeddings": false})");
  config.update(Json::parse(changes));
  return architecture_from_hf({config, "config.json"});
}

Overrides chosen_settings(const Architecture& architecture, const Overrides& given = {}) {
  Notes notes;
  return differences_from_preset(choose_maxtext_model(architecture, {given}, notes).settings);
}

std::string refusal_of_choice(const Architecture& architecture, const Overrides& given = {}) {
  try {
    chosen_settings(architecture, given);
  } catch (const InputError& error) {
    return error.what();
  }
  return "not refused";
}

// What MaxText saves for qwen3-8b, scanned on axis 1. The tensors have no storage.
WeightTree saved_qwen3_8b(int64_t layers = 36, int64_t mlp = 12288) {
  const Blueprint shapes = {
      {"token_embedder.embedding", {151936, 4096}},
      {"decoder.decoder_norm.scale", {4096}},
      {"decoder.logits_dense.kernel", {4096, 151936}},
      {"decoder.layers.pre_self_attention_layer_norm.scale", {4096, layers}},
      {"decoder.layers.post_self_attention_layer_norm.scale", {4096, layers}},
      {"decoder.layers.self_attention.query.kernel", {4096, layers, 32, 128}},
      {"decoder.layers.self_attention.key.kernel", {4096, layers, 8, 128}},
      {"decoder.layers.self_attention.value.kernel", {4096, layers, 8, 128}},
      {"decoder.layers.self_attention.out.kernel", {32, layers, 128, 4096}},
      {"decoder.layers.self_attention.query_norm.scale", {128, layers}},
      {"decoder.layers.self_attention.key_norm.scale", {128, layers}},
      {"decoder.layers.mlp.wi_0.kernel", {4096, layers, mlp}},
      {"decoder.layers.mlp.wi_1.kernel", {4096, layers, mlp}},
      {"decoder.layers.mlp.wo.kernel", {mlp, layers, 4096}},
  };
  Checkpoint checkpoint{Format::kOrbax};
  for (const auto& [name, shape] : shapes)
    checkpoint.tensors.push_back({{"params.params." + name, DType::kBFloat16, shape}});
  return weight_tree(std::move(checkpoint));
}

TEST(ChooseSettings, APublishedConfigNeedsOnlyTheNameOfItsPreset) {
  EXPECT_EQ(chosen_settings(published_qwen3_8b()), (Overrides{{"model_name", "qwen3-8b"}}));
}

TEST(ChooseSettings, OverridesOnlyWhatDiffersFromTheNearestPreset) {
  EXPECT_EQ(chosen_settings(published_qwen3_8b(R"({"num_hidden_layers": 7, "rope_theta": 500})")),
            (Overrides{{"model_name", "qwen3-8b"},
                       {"base_num_decoder_layers", "7"},
                       {"rope_max_timescale", "500"}}));
}

TEST(ChooseSettings, TheNameOfAnotherSizeIsRefusedWithTheRightOne) {
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "sizes of qwen3-14b, but those of qwen3-8b",
                      refusal_of_choice(published_qwen3_8b(), {{"model_name", "qwen3-14b"}}));
}

TEST(ChooseSettings, ASizeThatContradictsTheConfigIsRefusedWithBothValues) {
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "KV head count is 8 in config.json, but 4",
                      refusal_of_choice(published_qwen3_8b(), {{"base_num_kv_heads", "4"}}));
}

// MaxText's Llama 3.1 scaling has its factors built in.
TEST(ChooseSettings, BehaviourThatMaxTextLacksIsRefusedUntilTheModelIsNamed) {
  const Architecture scaled = published_qwen3_8b(
      R"({"rope_scaling": {"rope_type": "llama3", "factor": 32, "low_freq_factor": 2,
          "high_freq_factor": 5, "original_max_position_embeddings": 4096}})");
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "the RoPE scaling is llama3",
                      refusal_of_choice(scaled));
  EXPECT_EQ(refusal_of_choice(scaled, {{"model_name", "qwen3-8b"}}), "not refused");
}

TEST(Identify, NamesAndShapesAloneGiveThePreset) {
  Notes notes;
  const Identity identity = identify({saved_qwen3_8b()}, Purpose::kRescan, notes);
  EXPECT_EQ(identity.model.name(), "qwen3-8b");
  EXPECT_TRUE(identity.model.form.scanned);
  EXPECT_EQ(identity.model.form.scan_axis, 1);
}

TEST(Identify, SizesOfNoPresetAreEnoughToRescanButNotToExport) {
  Notes notes;
  const Identity identity = identify({saved_qwen3_8b(5, 1000)}, Purpose::kRescan, notes);
  EXPECT_EQ(identity.basis, Basis::kShapes);
  EXPECT_EQ(identity.model.architecture.depth(), 5);
  EXPECT_EQ(identity.model.architecture.mlp(), 1000);
  EXPECT_THROW(identify({saved_qwen3_8b(5, 1000)}, Purpose::kExport, notes), InputError);
}

TEST(Identify, ACheckBlamesTheSettingThatTheShapesContradict) {
  Notes notes;
  const ModelRequest request{{{"model_name", "qwen3-8b"}, {"base_mlp_dim", "1000"}}};
  const Identity identity = identify({saved_qwen3_8b(), request}, Purpose::kCheck, notes);
  ASSERT_EQ(identity.discrepancies.size(), 1);
  const Discrepancy& wrong = identity.discrepancies[0];
  EXPECT_EQ((Strings{wrong.key, wrong.stated, wrong.fitting}),
            (Strings{"base_mlp_dim", "1000", "12288"}));
}

}  // namespace
}  // namespace tensorferry
