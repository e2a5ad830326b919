#include "model/blocks/qwen3_vl.h"

#include "model/blocks/mrope.h"
#include "model/families/all.h"

namespace tensorferry {

// Qwen3 with a vision tower.
Family qwen3_vl_family() {
  Family family = with_qwen3_vl_tower(qwen3_family());
  family.title = "Qwen3-VL";
  family.maxtext.read = [](const ModelSettings& settings, Architecture& a) {
    qwen3_family().maxtext.read(settings, a);
    read_maxtext_mrope(settings, a);
  };
  family.maxtext.write = write_maxtext_qwen3_vl;

  HfTraits& hf = family.hf;
  hf.model_type = "qwen3_vl_text";
  hf.causal_lm_class = "Qwen3VLTextModel";
  hf.multimodal_model_type = "qwen3_vl";
  hf.multimodal_class = "Qwen3VLForConditionalGeneration";
  hf.read = [](const HfConfig& config, Architecture& a) {
    qwen3_family().hf.read(config, a);
    read_hf_qwen3_vl(config, a);
  };
  hf.write = [](const Architecture& a, Json& config) {
    qwen3_family().hf.write(a, config);
    write_hf_mrope(a, config);
  };
  return family;
}

}  // namespace tensorferry
