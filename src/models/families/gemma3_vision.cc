#include "base/error.h"
#include "models/blocks.h"
#include "models/families/families.h"

namespace tensorferry {

// SigLIP and its projector, as MaxText stores them. They are never scanned.
void add_gemma3_vision(WeightList& weights) {
  const Settings& settings = weights.model().settings;
  const auto size = [&](const char* key) { return settings.positive(key); };
  const int64_t width = size("hidden_size_for_vit");
  const int64_t heads = size("num_attention_heads_for_vit");
  const int64_t inner = size("intermediate_size_for_vit");
  const int64_t patch = size("patch_size_for_vit");
  const int64_t patches = size("image_size_for_vit") / patch;

  const auto add = [&](const std::string& name, const Shape& shape) {
    Dims dims;
    for (const int64_t extent : shape) dims.push_back({"", extent});
    weights.vector({"vision", "vision_encoder." + name, ""}, dims);
  };
  const auto add_dense = [&](const std::string& module, Shape inputs, const Shape& outputs) {
    inputs.insert(inputs.end(), outputs.begin(), outputs.end());
    add(module + ".kernel", inputs);
    add(module + ".bias", outputs);
  };
  const auto add_layer_norm = [&](const std::string& module) {
    add(module + ".scale", {width});
    add(module + ".bias", {width});
  };

  const std::string tower = "Gemma3VisionEncoderLayer_0.";
  add_dense(tower + "embedding", {patch, patch, size("num_channels_for_vit")}, {width});
  add(tower + "pos_embedding", {1, patches * patches, width});
  for (int64_t layer = 0; layer < size("num_hidden_layers_for_vit"); ++layer) {
    const std::string block = fmt::format("{}Transformer.encoderblock_{}.", tower, layer);
    const std::string attention = block + "MultiHeadDotProductAttention_0.";
    add_layer_norm(block + "LayerNorm_0");
    for (const char* part : {"query", "key", "value"}) {
      add_dense(attention + part, {width}, {heads, width / heads});
    }
    add_dense(attention + "out", {heads, width / heads}, {width});
    add_layer_norm(block + "LayerNorm_1");
    add_dense(block + "MlpBlockViT_0.Dense_0", {width}, {inner});
    add_dense(block + "MlpBlockViT_0.Dense_1", {inner}, {width});
  }
  add_layer_norm(tower + "Transformer.encoder_norm");
  add("VisionEmbedder_0.mm_soft_embedding_norm.scale", {width});
  add("VisionEmbedder_0.mm_input_projection.w", {width, weights.architecture().embed});
}

}  // namespace tensorferry
