#include "model/families/all.h"

namespace tensorferry {

// An FP8 name that has no preset gets MaxText's default model. That is a Llama, but a conversion
// under such a name can only be a mistake.
Family qwen3_5_fp8_without_preset_family() {
  const Family llama = llama_family();
  Family family{.title = "FP8 name without a preset",
                .maxtext = llama.maxtext,
                .describe_layer = llama.describe_layer};
  family.maxtext.claims = [](const ModelSettings& settings) {
    return settings.text("model_name"_key).ends_with("-fp8");
  };
  return family;
}

}  // namespace tensorferry
