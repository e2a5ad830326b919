#include "model/blocks/siglip.h"
#include "model/families/all.h"
#include "model/number_list.h"

namespace tensorferry {
namespace {

// An MLP takes the place of Gemma's projector.
void add_stitched_tower(const Module& root, const VisionSpec& spec) {
  add_siglip_encoder(root, spec);
  const ModelSettings settings = root.settings();
  const int64_t layers = number_of_layers(settings, "vision_connector_num_layers"_key);
  const int64_t hidden = settings.count("vision_connector_hidden_size"_key);
  Dim inputs{"", spec.hidden_size};
  for (int64_t layer = 0; layer < layers; ++layer) {
    const Dim outputs = layer == layers - 1 || hidden == 0
                            ? root.embed("")
                            : root.size("vision_connector_hidden_size"_key);
    const std::string name = fmt::format("vision_encoder.VisionEmbedder_0.custom_linear_{}", layer);
    root.dense(name, {inputs}, {outputs});
    if (settings.flag("vision_connector_use_bias"_key)) root.bias(name, {outputs});
    inputs = outputs;
  }
}

const VisionTower& stitched_tower() {
  static const VisionTower tower = [] {
    VisionTower changed = siglip_tower();
    changed.describe = add_stitched_tower;
    return changed;
  }();
  return tower;
}

}  // namespace

// Qwen3 behind Gemma 3's vision tower, as MaxText's experimental omni pipeline joins them.
Family omni_pipeline_family() {
  const Family text = qwen3_family();
  return {.title = "Qwen3 with Gemma 3's tower",
          .maxtext = {.decoder_block = text.maxtext.decoder_block,
                      .claims =
                          [](const ModelSettings& settings) {
                            return settings.text("vision_encoder_block"_key) == "gemma3" &&
                                   settings.text("vision_projector_type"_key) ==
                                       "customized_vision_projector";
                          },
                      .read = text.maxtext.read},
          .describe_layer = text.describe_layer,
          .vision = &stitched_tower()};
}

}  // namespace tensorferry
