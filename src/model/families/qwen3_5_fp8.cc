#include "model/families/all.h"

namespace tensorferry {

// Qwen3.5 with its kernels in FP8, beside their scales.
Family qwen3_5_fp8_family() {
  const Family plain = qwen3_5_moe_family();
  Family family{.title = "Qwen3.5 FP8",
                .maxtext = plain.maxtext,
                .describe_layer = plain.describe_layer,
                .vision = plain.vision};
  family.maxtext.claims = [](const ModelSettings& settings) {
    return settings.text("model_name"_key).ends_with("-fp8");
  };
  family.maxtext.default_version = MaxTextVersion::k0_2_7;
  family.maxtext.is_new_in_0_2_7 = true;
  family.maxtext.has_fp8_scales = true;
  return family;
}

}  // namespace tensorferry
