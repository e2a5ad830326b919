#include "model/families/all.h"

namespace tensorferry {

// Qwen3-MoE with Qwen3-VL's tower.
Family qwen3_vl_moe_family() {
  const Family text = qwen3_moe_family();
  Family family = qwen3_vl_family();
  family.title = "Qwen3-VL MoE";
  family.maxtext.decoder_block = text.maxtext.decoder_block;
  family.maxtext.read = text.maxtext.read;
  family.describe_layer = text.describe_layer;
  return family;
}

}  // namespace tensorferry
