#include "model/blocks/llama4_vision.h"

#include <cmath>

#include "base/json.h"

namespace tensorferry {
namespace {

constexpr const char* kLlama4Tower = "vision_encoder.Llama4VisionModel_0";
constexpr const char* kLlama4Patches = "Llama4UnfoldConvolution_0.vit_unfold_linear";
constexpr const char* kLlama4Adapter = "Llama4VisionPixelShuffleMLP_0.pixel_shuffle_mlp";

std::string llama4_vision_layer(int64_t layer) {
  return fmt::format("Llama4VisionEncoder_0.layers_{}", layer);
}

void add_llama4_vision_layer(const Module& layer, const VisionSpec& spec) {
  const Dim width{"", spec.hidden_size};
  const Dim inner{"", spec.mlp};
  const Dims heads = {{"", spec.heads}, {"", spec.hidden_size / spec.heads}};
  const Module attention = layer.under("self_attention_vision", "self_attn");
  layer.layer_norm({Role::kAttentionNorm, "input_layer_norm", "input_layernorm"}, width);
  attention.biased_dense({Role::kQuery, "query", "q_proj"}, {width}, heads);
  attention.biased_dense({Role::kKey, "key", "k_proj"}, {width}, heads);
  attention.biased_dense({Role::kValue, "value", "v_proj"}, {width}, heads);
  attention.biased_dense({Role::kOut, "out", "o_proj"}, heads, {width});
  layer.layer_norm({Role::kMlpNorm, "post_attention_layer_norm", "post_attention_layernorm"},
                   width);
  const Module mlp = layer.under("Llama4VisionMLP_0", "mlp");
  mlp.biased_dense({Role::kUp, "vit_encoder_layer_mlp_fc1", "fc1"}, {width}, {inner});
  mlp.biased_dense({Role::kDown, "vit_encoder_layer_mlp_fc2", "fc2"}, {inner}, {width});
}

void add_llama4_vision(const Module& root, const VisionSpec& spec) {
  const Module tower = root.under(kLlama4Tower, "vision_model");
  const Dim width{"", spec.hidden_size};
  const Dim outputs{"", spec.out_hidden_size};
  const int64_t side = spec.image_size / spec.patch_size;
  tower.dense({Role::kPatches, kLlama4Patches, "patch_embedding.linear"},
              {{"", spec.channels * spec.patch_size * spec.patch_size}}, {width});
  tower.vector({{Role::kEmbedding, "class"}, "class_embedding", "class_embedding"}, {width});
  tower.table({Role::kPositions, "positional_embedding_vlm", "positional_embedding_vlm"},
              {"", side * side + 1}, width);
  tower.layer_norm({{Role::kAttentionNorm, "pre"}, "layernorm_pre", "layernorm_pre"}, width);
  for (int64_t layer = 0; layer < spec.layers; ++layer) {
    const Module module =
        tower.under(llama4_vision_layer(layer), fmt::format("model.layers.{}", layer));
    add_llama4_vision_layer(module.in_tower_layer(layer), spec);
  }
  tower.layer_norm({Role::kFinalNorm, "layernorm_post", "layernorm_post"}, width);
  const Module adapter = tower.under(kLlama4Adapter, "vision_adapter.mlp");
  adapter.dense({{Role::kUp, "adapter"}, "vit_pixel_shuffle_mlp_fc1", "fc1"}, {{"", spec.mlp}},
                {outputs});
  adapter.dense({{Role::kDown, "adapter"}, "vit_pixel_shuffle_mlp_fc2", "fc2"}, {outputs},
                {outputs});
  root.dense(
      {Role::kProjector, "vision_encoder.Llama4MultiModalProjector_0.vit_multi_modal_projector",
       "multi_modal_projector.linear_1"},
      {outputs}, {root.embed("")});
}

VisionSpec observe_llama4_vision(const VisionTower::ExtentOf& extent_in_tree) {
  const auto extent_of = [&](const std::string& name, size_t axis) {
    return extent_in_tree(fmt::format("{}.{}", kLlama4Tower, name), axis);
  };
  const std::string first = llama4_vision_layer(0);
  const std::string patches = fmt::format("{}.kernel", kLlama4Patches);
  VisionSpec spec{
      .hidden_size = extent_of(patches, 1),
      .heads = extent_of(first + ".self_attention_vision.query.kernel", 1),
      .mlp = extent_of(first + ".Llama4VisionMLP_0.vit_encoder_layer_mlp_fc1.kernel", 1),
      .out_hidden_size =
          extent_of(fmt::format("{}.vit_pixel_shuffle_mlp_fc1.kernel", kLlama4Adapter), 1)};
  spec.patch_size = std::lround(std::sqrt(extent_of(patches, 0) / spec.channels));
  const int64_t positions = std::max<int64_t>(extent_of("positional_embedding_vlm", 0), 1);
  spec.image_size = spec.patch_size * std::lround(std::sqrt(positions - 1));
  while (extent_of(llama4_vision_layer(spec.layers) + ".input_layer_norm.scale", 0) > 0)
    ++spec.layers;
  return spec;
}

// Both sides give the side of a merged patch as its inverse.
int64_t merge_size_of(double ratio) { return ratio > 1e-3 ? std::lround(1 / ratio) : 0; }

}  // namespace

const VisionTower& llama4_vision_tower() {
  static const VisionTower tower{
      .sizes = {{&VisionSpec::hidden_size, "hidden_size_for_vit"_key, "hidden_size", 768},
                {&VisionSpec::layers, "num_hidden_layers_for_vit"_key, "num_hidden_layers", 34},
                {&VisionSpec::heads, "num_attention_heads_for_vit"_key, "num_attention_heads", 16},
                {&VisionSpec::mlp, "intermediate_size_for_vit"_key, "intermediate_size", 5632},
                {&VisionSpec::patch_size, "patch_size_for_vit"_key, "patch_size", 14},
                {&VisionSpec::channels, "num_channels_for_vit"_key, "num_channels", 3},
                {&VisionSpec::image_size, "image_size_for_vit"_key, "image_size", 448},
                // The adapter works only where these three are equal.
                {&VisionSpec::out_hidden_size, "vision_output_dim_for_vit"_key, "vision_output_dim",
                 7680},
                {&VisionSpec::out_hidden_size, "projector_input_dim_for_vit"_key,
                 "projector_input_dim", 4096},
                {&VisionSpec::out_hidden_size, "projector_output_dim_for_vit"_key,
                 "projector_output_dim", 4096}},
      .default_rope_theta = 10000,
      .describe = add_llama4_vision,
      .observe = observe_llama4_vision,
      .read_maxtext =
          [](const ModelSettings& settings, VisionSpec& spec) {
            spec.merge_size = merge_size_of(settings.number("pixel_shuffle_ratio_for_vit"_key));
            spec.epsilon = settings.number("normalization_layer_epsilon"_key);
          },
      .write_maxtext =
          [](const VisionSpec& spec, SettingsWriter& out) {
            if (spec.merge_size > 0)
              out.set("pixel_shuffle_ratio_for_vit"_key, 1 / static_cast<double>(spec.merge_size));
          },
      .read_hf =
          [](const HfConfig& config, VisionSpec& spec) {
            spec.merge_size = merge_size_of(config.number("pixel_shuffle_ratio", 0.5));
            spec.epsilon = 1e-5;
            return spec.merge_size > 0;
          },
      .write_hf =
          [](const VisionSpec& spec, Json& config) {
            if (spec.merge_size > 0)
              config["pixel_shuffle_ratio"] = 1 / static_cast<double>(spec.merge_size);
          },
      .multimodal_name =
          [](const std::string& name, bool /*for_transformers4*/) {
            return is_tower(name) ? name : "language_model." + name;
          }};
  return tower;
}

}  // namespace tensorferry
