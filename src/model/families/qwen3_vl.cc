#include "model/blocks/qwen_vision.h"
#include "model/families/all.h"

namespace tensorferry {

// Qwen3 with a vision tower.
Family qwen3_vl_family() {
  const Family text = qwen3_family();
  Family family{.title = "Qwen3-VL",
                .maxtext = {.decoder_block = text.maxtext.decoder_block, .read = text.maxtext.read},
                .describe_layer = text.describe_layer,
                .vision = &qwen_vision_tower()};
  family.maxtext.claims = [](const ModelSettings& settings) {
    return settings.text("vision_encoder_block"_key) == "qwen3_vl";
  };
  // The tower's deepstack features go into single layers.
  family.maxtext.scans = [](const ModelSettings& settings) {
    return settings.list("deepstack_visual_indexes_for_vit"_key).empty();
  };
  return family;
}

}  // namespace tensorferry
