#include "model/blocks/siglip.h"

#include <cmath>

#include "base/json.h"

namespace tensorferry {
namespace {

constexpr const char* kSiglip = "vision_encoder.Gemma3VisionEncoderLayer_0";
constexpr const char* kSiglipAttention = "MultiHeadDotProductAttention_0";

std::string siglip_block(int64_t layer) {
  return fmt::format("Transformer.encoderblock_{}", layer);
}

void add_siglip_block(const Module& block, const VisionSpec& spec) {
  const Dim width{"", spec.hidden_size};
  const Dim inner{"", spec.mlp};
  const Dims heads = {{"", spec.heads}, {"", spec.hidden_size / spec.heads}};
  block.layer_norm({Role::kAttentionNorm, "LayerNorm_0", "layer_norm1"}, width);
  block.biased_attention({{}, kSiglipAttention, "self_attn"}, width, heads);
  block.layer_norm({Role::kMlpNorm, "LayerNorm_1", "layer_norm2"}, width);
  block.biased_dense({Role::kUp, "MlpBlockViT_0.Dense_0", "mlp.fc1"}, {width}, {inner});
  block.biased_dense({Role::kDown, "MlpBlockViT_0.Dense_1", "mlp.fc2"}, {inner}, {width});
}

}  // namespace

void add_siglip_encoder(const Module& root, const VisionSpec& spec) {
  const Module tower = root.under(kSiglip, "vision_tower");
  const Dim width{"", spec.hidden_size};
  const Dim patch{"", spec.patch_size};
  const int64_t across = spec.image_size / spec.patch_size;
  tower.array({Role::kPatches, "embedding.kernel", "embeddings.patch_embedding.weight"},
              {patch, patch, {"", spec.channels}, width}, {{3}, {2}, {0}, {1}});
  tower.bias({Role::kPatches, "embedding", "embeddings.patch_embedding"}, {width});
  tower.array({Role::kPositions, "pos_embedding", "embeddings.position_embedding.weight"},
              {{"", 1}, {"", across * across}, width}, {{0, 1}, {2}});
  for (int64_t layer = 0; layer < spec.layers; ++layer) {
    const Module block = tower.under(siglip_block(layer), fmt::format("encoder.layers.{}", layer));
    add_siglip_block(block.in_tower_layer(layer), spec);
  }
  tower.layer_norm({Role::kFinalNorm, "Transformer.encoder_norm", "post_layernorm"}, width);
}

namespace {

void add_siglip(const Module& root, const VisionSpec& spec) {
  add_siglip_encoder(root, spec);
  const Dim width{"", spec.hidden_size};
  const Module projector = root.under("vision_encoder.VisionEmbedder_0", "multi_modal_projector");
  projector.norm({Role::kProjectorNorm, "mm_soft_embedding_norm", "mm_soft_emb_norm"}, width,
                 Fold::plus(1));
  projector.table({Role::kProjector, "mm_input_projection.w", "mm_input_projection_weight"}, width,
                  {"", root.architecture().embed});
}

VisionSpec observe_siglip(const VisionTower::ExtentOf& extent_of) {
  const auto extent = [&](const std::string& name, size_t axis) {
    return extent_of(fmt::format("{}.{}", kSiglip, name), axis);
  };
  VisionSpec spec{
      .hidden_size = extent("embedding.kernel", 3),
      .heads = extent(fmt::format("{}.{}.query.kernel", siglip_block(0), kSiglipAttention), 1),
      .mlp = extent(siglip_block(0) + ".MlpBlockViT_0.Dense_0.kernel", 1),
      .patch_size = extent("embedding.kernel", 0),
      .channels = extent("embedding.kernel", 2)};
  spec.image_size = static_cast<int64_t>(std::sqrt(extent("pos_embedding", 1))) * spec.patch_size;
  while (extent(siglip_block(spec.layers) + ".LayerNorm_0.scale", 0) > 0) ++spec.layers;
  return spec;
}

// transformers 4 nests the tower once more.
std::string siglip_multimodal_name(const std::string& name, bool for_transformers4) {
  if (!is_tower(name)) return "language_model." + name;
  return for_transformers4 ? replace_all(name, "vision_tower.", "vision_tower.vision_model.")
                           : name;
}

}  // namespace

const VisionTower& siglip_tower() {
  static const VisionTower tower{
      .sizes = {{&VisionSpec::hidden_size, "hidden_size_for_vit"_key, "hidden_size", 768},
                {&VisionSpec::layers, "num_hidden_layers_for_vit"_key, "num_hidden_layers", 12},
                {&VisionSpec::heads, "num_attention_heads_for_vit"_key, "num_attention_heads", 12},
                {&VisionSpec::mlp, "intermediate_size_for_vit"_key, "intermediate_size", 3072},
                {&VisionSpec::image_size, "image_size_for_vit"_key, "image_size", 224},
                {&VisionSpec::patch_size, "patch_size_for_vit"_key, "patch_size", 16},
                {&VisionSpec::channels, "num_channels_for_vit"_key, "num_channels", 3}},
      .describe = add_siglip,
      .observe = observe_siglip,
      .write_maxtext =
          [](const VisionSpec& spec, SettingsWriter& out) {
            out.set("conv_stride_for_vit"_key, spec.patch_size);
          },
      .write_hf =
          [](const VisionSpec&, Json& vision) {
            vision.update({{"model_type", "siglip_vision_model"}, {"vision_use_head", false}});
          },
      .multimodal_name = siglip_multimodal_name};
  return tower;
}

}  // namespace tensorferry
