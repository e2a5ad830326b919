#include "model/blocks/siglip.h"

#include <cmath>

#include "base/json.h"
#include "model/blocks/blocks.h"

namespace tensorferry {
namespace {

constexpr const char* kTower = "vision_encoder.Gemma3VisionEncoderLayer_0.";

struct TowerSize {
  const char* maxtext;
  const char* hf;
  int64_t VisionTower::*member;
  int64_t hf_default;
};

constexpr TowerSize kTowerSizes[] = {
    {"hidden_size_for_vit", "hidden_size", &VisionTower::width, 768},
    {"num_hidden_layers_for_vit", "num_hidden_layers", &VisionTower::layers, 12},
    {"num_attention_heads_for_vit", "num_attention_heads", &VisionTower::heads, 12},
    {"intermediate_size_for_vit", "intermediate_size", &VisionTower::mlp, 3072},
    {"image_size_for_vit", "image_size", &VisionTower::image, 224},
    {"patch_size_for_vit", "patch_size", &VisionTower::patch, 16},
    {"num_channels_for_vit", "num_channels", &VisionTower::channels, 3}};

std::string block_name(int64_t layer) {
  return fmt::format("{}Transformer.encoderblock_{}.", kTower, layer);
}

// The names are those of the modules.
void add_dense(WeightList& weights, const WeightList::Names& names, const Dims& inputs,
               const Dims& outputs) {
  weights.kernel({names.role, names.maxtext + ".kernel", names.hf + ".weight"}, inputs, outputs);
  weights.vector({names.role + "_bias", names.maxtext + ".bias", names.hf + ".bias"}, outputs);
}

void add_layer_norm(WeightList& weights, const WeightList::Names& names, const Dim& width) {
  weights.vector({names.role, names.maxtext + ".scale", names.hf + ".weight"}, {width});
  weights.vector({names.role + "_bias", names.maxtext + ".bias", names.hf + ".bias"}, {width});
}

void add_block(WeightList& weights, const VisionTower& tower, int64_t layer) {
  const auto named = [&](const std::string& role, const std::string& maxtext,
                         const std::string& hf) {
    return WeightList::Names{fmt::format("vision_layer_{}_{}", layer, role),
                             block_name(layer) + maxtext,
                             fmt::format("vision_tower.encoder.layers.{}.{}", layer, hf)};
  };
  const Dim width{"", tower.width};
  const Dim inner{"", tower.mlp};
  const Dims heads = {{"", tower.heads}, {"", tower.width / tower.heads}};
  const std::string attention = "MultiHeadDotProductAttention_0.";
  add_layer_norm(weights, named("attention_norm", "LayerNorm_0", "layer_norm1"), width);
  for (const std::string part : {"query", "key", "value"}) {
    add_dense(weights, named(part, attention + part, fmt::format("self_attn.{}_proj", part[0])),
              {width}, heads);
  }
  add_dense(weights, named("out", attention + "out", "self_attn.out_proj"), heads, {width});
  add_layer_norm(weights, named("mlp_norm", "LayerNorm_1", "layer_norm2"), width);
  add_dense(weights, named("up", "MlpBlockViT_0.Dense_0", "mlp.fc1"), {width}, {inner});
  add_dense(weights, named("down", "MlpBlockViT_0.Dense_1", "mlp.fc2"), {inner}, {width});
}

}  // namespace

// The tower is never scanned.
void add_siglip(WeightList& weights) {
  const VisionTower& tower = *weights.architecture().vision;
  const auto named = [](const char* role, const char* maxtext, const char* hf) {
    return WeightList::Names{role, fmt::format("{}{}", kTower, maxtext),
                             fmt::format("vision_tower.{}", hf)};
  };
  const Dim width{"", tower.width};
  const Dim patch{"", tower.patch};
  const int64_t across = tower.image / tower.patch;
  weights.add(named("vision_patches", "embedding.kernel", "embeddings.patch_embedding.weight"),
              {patch, patch, {"", tower.channels}, width}, {{3}, {2}, {0}, {1}});
  weights.vector(named("vision_patches_bias", "embedding.bias", "embeddings.patch_embedding.bias"),
                 {width});
  weights.add(named("vision_positions", "pos_embedding", "embeddings.position_embedding.weight"),
              {{"", 1}, {"", across * across}, width}, {{0, 1}, {2}});
  for (int64_t layer = 0; layer < tower.layers; ++layer) add_block(weights, tower, layer);
  add_layer_norm(weights, named("vision_final_norm", "Transformer.encoder_norm", "post_layernorm"),
                 width);
  weights.vector(
      {"vision_projector_norm", "vision_encoder.VisionEmbedder_0.mm_soft_embedding_norm.scale",
       "multi_modal_projector.mm_soft_emb_norm.weight"},
      {width}, Fold::plus(1));
  weights.table({"vision_projector", "vision_encoder.VisionEmbedder_0.mm_input_projection.w",
                 "multi_modal_projector.mm_input_projection_weight"},
                width, {"", weights.architecture().embed});
}

VisionTower read_hf_siglip(const HfConfig& config) {
  VisionTower tower;
  for (const TowerSize& size : kTowerSizes)
    tower.*size.member = config.child("vision_config").positive(size.hf, size.hf_default);
  return tower;
}

void write_hf_siglip(const VisionTower& tower, Json text, Json& whole) {
  Json& vision = whole["vision_config"];
  for (const TowerSize& size : kTowerSizes) vision[size.hf] = tower.*size.member;
  vision.update({{"model_type", "siglip_vision_model"}, {"vision_use_head", false}});
  whole.update({{"architectures", Json::array({"Gemma3ForConditionalGeneration"})},
                {"model_type", "gemma3"}});
  for (const char* key : {"dtype", "torch_dtype", "tie_word_embeddings"}) whole[key] = text[key];
  if (text.contains("eos_token_id")) whole.emplace("eos_token_id", text["eos_token_id"]);
  whole.erase("quantization_config");
  text.erase("architectures");
  whole["text_config"] = std::move(text);
}

VisionTower read_maxtext_siglip(const Settings& settings) {
  VisionTower tower;
  for (const TowerSize& size : kTowerSizes) tower.*size.member = settings.positive(size.maxtext);
  return tower;
}

Overrides siglip_settings(const VisionTower& tower) {
  Overrides out = {{"use_multimodal", "true"},
                   {"conv_stride_for_vit", format_setting(tower.patch)}};
  for (const TowerSize& size : kTowerSizes) out[size.maxtext] = format_setting(tower.*size.member);
  return out;
}

Overrides observe_siglip(const WeightTree& tree) {
  const auto extent = [&](const std::string& name, size_t axis) {
    const Tensor* tensor = tree.find(name);
    return tensor != nullptr && axis < tensor->shape.size() ? tensor->shape[axis] : 0;
  };
  const std::string patches = fmt::format("{}embedding.kernel", kTower);
  if (extent(patches, 3) == 0) return {};
  const auto across =
      static_cast<int64_t>(std::sqrt(extent(fmt::format("{}pos_embedding", kTower), 1)));
  VisionTower tower{
      .width = extent(patches, 3),
      .heads = extent(block_name(0) + "MultiHeadDotProductAttention_0.query.kernel", 1),
      .mlp = extent(block_name(0) + "MlpBlockViT_0.Dense_0.kernel", 1),
      .image = across * extent(patches, 0),
      .patch = extent(patches, 0),
      .channels = extent(patches, 2)};
  while (tree.find(block_name(tower.layers) + "LayerNorm_0.scale") != nullptr) ++tower.layers;
  Overrides seen = siglip_settings(tower);
  // A size whose tensor is missing stays as it is set, so that the tensor is blamed.
  std::erase_if(seen, [](const auto& entry) { return entry.second == "0"; });
  return seen;
}

std::string multimodal_name(const std::string& name, bool for_transformers4) {
  if (!is_tower(name)) return "language_model." + name;
  return for_transformers4 ? replace_all(name, "vision_tower.", "vision_tower.vision_model.")
                           : name;
}

}  // namespace tensorferry
