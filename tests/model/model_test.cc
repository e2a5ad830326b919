#include "model/model.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "base/json.h"
#include "model/family.h"
#include "model/hf_model.h"
#include "model/presets.h"
#include "model/property.h"
#include "model/scan_layout.h"

namespace tensorferry {
namespace {

Architecture preset_architecture(const std::string& name, const Overrides& overrides = {}) {
  return model_from_settings(find_preset(name).settings().with(overrides)).architecture;
}

// Such as "layers_7 is layers.layers_1[1 of 5]".
std::string slot_text(const Architecture& a, int64_t layer, const Variant& variant = {}) {
  const LayerSlot slot = a.family->maxtext.scan.slot(a, variant, layer);
  std::string text = fmt::format("{} is {}", slot.unscanned, slot.scanned);
  if (slot.stacked > 0) text += fmt::format("[{} of {}]", slot.index, slot.stacked);
  if (slot.inner) text += fmt::format("[{} of {}]", slot.inner->offset, slot.inner->total);
  return text;
}

std::string path_text(const std::string& tensor) {
  const LayerPath path = ScanLayout::parse(tensor);
  return fmt::format("{}|{}|{}|{}", path.stack, path.member, path.index, path.place);
}

Strings difference_texts(const Architecture& first, const Architecture& second) {
  Strings texts;
  for (const Difference& one : differences(first, second))
    texts.push_back(
        fmt::format("{}: {}; {}", names_of(one.property).hf_key, one.first, one.second));
  return texts;
}

// The sizes are those of the published E2B, with 35 layers of which every fifth is global.
Architecture published_gemma4_e2b() {
  Json config = Json::parse(R"({
    "model_type": "gemma4_text", "hidden_size": 1536, "intermediate_size": 6144,
    "num_hidden_layers": 35, "num_attention_heads": 8, "num_key_value_heads": 1, "head_dim": 256,
    "global_head_dim": 512, "num_kv_shared_layers": 20, "use_double_wide_mlp": true,
    "hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262144, "vocab_size": 262144,
    "sliding_window": 512, "final_logit_softcapping": 30.0})");
  for (int layer = 0; layer < 35; ++layer)
    config["layer_types"].push_back(layer % 5 == 4 ? "full_attention" : "sliding_attention");
  return architecture_from_hf({config, "config.json"});
}

TEST(Settings, GlobalScaleDoublesEachSizeInTurn) {
  const auto sizes = [](const char* scale) {
    const Architecture a =
        model_from_settings(Settings().with({{"global_parameter_scale", scale}})).architecture;
    return Shape{a.embed, a.global_layer().heads().query_heads, a.mlp(), a.depth()};
  };
  EXPECT_EQ(sizes("2"), (Shape{2048, 32, 14336, 16}));
  EXPECT_EQ(sizes("4"), (Shape{4096, 32, 14336, 16}));
  EXPECT_EQ(sizes("8"), (Shape{4096, 32, 14336, 32}));
  EXPECT_THROW(sizes("3"), InputError);
}

TEST(ScanLayout, OneStackHoldsEveryLayer) {
  EXPECT_EQ(slot_text(preset_architecture("llama3.1-8b"), 10), "layers_10 is layers[10 of 32]");
}

TEST(ScanLayout, TwoGemma2LayersAreOneOfMaxTexts) {
  const Architecture a = preset_architecture("gemma2-2b");
  EXPECT_EQ(slot_text(a, 6), "layers_3 is layers[3 of 13]");
  EXPECT_EQ(slot_text(a, 7), "layers_3 is layers[3 of 13]");
}

TEST(ScanLayout, EachPlaceInACycleHasAStackAndTheRemainderHasNone) {
  const Architecture a = preset_architecture("gemma3-4b");
  EXPECT_EQ(slot_text(a, 13), "layers_13 is layers.layers_1[2 of 5]");
  EXPECT_EQ(slot_text(a, 33), "layers_33 is layers_remainder.layers_3");
}

TEST(ScanLayout, DeepSeeksExpertLayersCountFromZero) {
  const Architecture a = preset_architecture("deepseek3-671b");
  EXPECT_EQ(slot_text(a, 2), "dense_layers_2 is dense_layers[2 of 3]");
  EXPECT_EQ(slot_text(a, 3), "moe_layers_0 is moe_layers[0 of 58]");
}

TEST(ScanLayout, Gemma4StacksItsLocalLayersWithinEachCycle) {
  const Architecture a = preset_architecture("gemma4-31b");
  EXPECT_EQ(slot_text(a, 15), "layers_15 is scanned_blocks.local_layers[2 of 10][3 of 5]");
  EXPECT_EQ(slot_text(a, 17), "layers_17 is scanned_blocks.global_layer[2 of 10]");
}

TEST(ScanLayout, QwensCyclesAreNestedSinceMaxText027) {
  const Architecture a = preset_architecture("qwen3-next-80b-a3b");
  EXPECT_EQ(slot_text(a, 6), "layers_6 is layers.layer_2[1 of 12]");
  const Variant nested{.nests_cycles = true};
  EXPECT_EQ(slot_text(a, 6, nested), "layers_6 is layers.local_layers[1 of 12][2 of 3]");
  EXPECT_EQ(slot_text(a, 7, nested), "layers_7 is layers.global_layer[1 of 12]");
}

TEST(ScanLayout, DeepSeek4ScansPairsAfterThreeLayers) {
  const Architecture a = preset_architecture("deepseek4-284b");
  EXPECT_EQ(slot_text(a, 2), "layers_2 is layers_2");
  EXPECT_EQ(slot_text(a, 6), "layers_6 is scanned_blocks.layers_1[1 of 20]");
}

TEST(ScanLayout, ReadsTheLayerFromAPath) {
  EXPECT_EQ(path_text("decoder.layers.mlp.wo.kernel"), "layers||-1|-1");
  EXPECT_EQ(path_text("decoder.layers_12.mlp.wo.kernel"), "layers||12|-1");
  EXPECT_EQ(path_text("decoder.layers_7.layer_scalar"), "layers||7|-1");
  EXPECT_EQ(path_text("decoder.moe_layers_4.self_attention.out.kernel"), "moe_layers||4|-1");
  EXPECT_EQ(path_text("decoder.layers.layers_3.mlp.wo.kernel"), "layers|layers_3|-1|3");
  EXPECT_EQ(path_text("decoder.layers.layer_2.input_layernorm.scale"), "layers|layer_2|-1|2");
  EXPECT_EQ(path_text("decoder.layers_remainder.layers_1.mlp.wo.kernel"), "layers_remainder||1|-1");
  EXPECT_EQ(path_text("decoder.scanned_blocks.global_layer.layer_scalar"),
            "scanned_blocks|global_layer|-1|-1");
  for (const char* outside : {"token_embedder.embedding", "decoder.decoder_norm.scale",
                              "decoder.per_layer_embedder.embed_tokens_per_layer"}) {
    EXPECT_EQ(path_text(outside), "||-1|-1") << outside;
  }
}

TEST(Differences, NameThePropertyAndBothValues) {
  EXPECT_EQ(difference_texts(preset_architecture("qwen3-8b"),
                             preset_architecture("qwen3-8b", {{"rope_max_timescale", "500"}})),
            Strings{"rope_theta: 1000000; 500"});
}

TEST(Differences, TellGlobalLayersFromLocalOnes) {
  const Architecture a = preset_architecture("gemma4-31b");
  const auto changed = [&](const char* key, const char* value) {
    std::vector<Property> properties;
    for (const Difference& one : differences(a, preset_architecture("gemma4-31b", {{key, value}})))
      properties.push_back(one.property);
    return properties;
  };
  EXPECT_EQ(changed("global_head_dim", "128"), std::vector{Property::kGlobalHeadDim});
  EXPECT_EQ(changed("head_dim", "128"), std::vector{Property::kHeadDim});
  EXPECT_EQ(changed("global_rope_max_timescale", "500"), std::vector{Property::kRopeBase});
  EXPECT_EQ(changed("local_rope_max_timescale", "500"), std::vector{Property::kLocalRopeBase});
}

TEST(Differences, NameTheLayersThatHaveNoWindow) {
  const Architecture a = preset_architecture("gemma3-4b", {{"base_num_decoder_layers", "12"}});
  Architecture other = a;
  other.layers[8] = a.layers[5];
  EXPECT_EQ(difference_texts(a, other),
            Strings{"sliding_window: 1024 (full attention in layers 5,11); "
                    "1024 (full attention in layers 5,8,11)"});
}

TEST(Gemma4, EverySixthLayerIsGlobalAndHasItsOwnHeads) {
  const Architecture a = preset_architecture("gemma4-31b");
  ASSERT_EQ(a.depth(), 60);
  for (int64_t number = 0; number < a.depth(); ++number) {
    SCOPED_TRACE(number);
    const LayerSpec& layer = a.layer(number);
    const bool is_global = number % 6 == 5;
    EXPECT_EQ((Shape{layer.heads().kv_heads, layer.heads().head_dim, layer.window}),
              (is_global ? Shape{4, 512, 0} : Shape{16, 256, 1024}));
    EXPECT_EQ(layer.grouped()->k_eq_v, is_global);
    EXPECT_EQ(layer.rope.partial_rotary_factor, is_global ? 0.25 : 1);
  }
}

TEST(Gemma4, SharedLayersReadTheLastUnsharedLayerOfTheirKind) {
  for (const Architecture& a : {preset_architecture("gemma4-e2b"), published_gemma4_e2b()}) {
    ASSERT_EQ(a.depth(), 35);
    for (int64_t number = 0; number < a.depth(); ++number) {
      SCOPED_TRACE(number);
      const int64_t source = number % 5 == 4 ? 14 : 13;
      EXPECT_EQ(a.layer(number).grouped()->kv_shared_layer.value_or(-1), number < 15 ? -1 : source);
      EXPECT_EQ(a.layer(number).mlp, number < 15 ? 6144 : 12288);
    }
  }
}

TEST(Gemma4, ThePublishedConfigAndThePresetDoNotDiffer) {
  EXPECT_EQ(difference_texts(published_gemma4_e2b(), preset_architecture("gemma4-e2b")), Strings{});
}

}  // namespace
}  // namespace tensorferry
