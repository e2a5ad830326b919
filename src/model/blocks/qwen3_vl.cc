#include "model/blocks/qwen3_vl.h"

#include "model/blocks/mrope.h"
#include "model/blocks/qwen_vision.h"

namespace tensorferry {

void write_maxtext_qwen3_vl(const Architecture& a, SettingsWriter& out) {
  write_maxtext_mrope(a, out);
  if (a.vision) return;
  out.set("use_multimodal"_key, false);
  out.set("deepstack_visual_indexes_for_vit"_key, Shape{});
}

void read_hf_qwen3_vl(const HfConfig& config, Architecture& a) {
  read_hf_mrope(config, {24, 20, 20}, a);
}

Family with_qwen3_vl_tower(Family family) {
  MaxTextTraits& maxtext = family.maxtext;
  maxtext.claims = [](const ModelSettings& settings) {
    return settings.text("vision_encoder_block"_key) == "qwen3_vl";
  };
  // The tower's deepstack features go into single layers.
  maxtext.scans = [](const ModelSettings& settings) {
    return settings.list("deepstack_visual_indexes_for_vit"_key).empty();
  };
  maxtext.default_version = MaxTextVersion::k0_2_7;
  family.hf.is_loaded_with_tower = true;
  family.hf.default_rope_theta = 5e5;
  family.hf.defaults["max_position_embeddings"] = 128000;
  family.vllm.why_no_layout = "MaxText has no converter that says where vLLM keeps its tower";
  family.vision = &qwen_deepstack_tower();
  return family;
}

}  // namespace tensorferry
