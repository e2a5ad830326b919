#include "model/blocks/mrope.h"
#include "model/blocks/qwen_hybrid.h"
#include "model/families/all.h"

namespace tensorferry {

// The Qwen3.5 models that have a plain MLP.
Family qwen3_5_family() {
  Family family = qwen3_5_moe_family();
  family.title = "Qwen3.5 dense";
  family.maxtext.claims = [](const ModelSettings& settings) {
    return settings.integer("num_experts"_key) <= 1;
  };
  family.maxtext.read = [](const ModelSettings& settings, Architecture& a) {
    read_maxtext_hybrid(settings, a);
    read_maxtext_mrope(settings, a);
  };
  family.maxtext.default_version = MaxTextVersion::k0_2_7;
  family.maxtext.is_new_in_0_2_7 = true;

  HfTraits& hf = family.hf;
  hf.model_type = "qwen3_5_text";
  hf.causal_lm_class = "Qwen3_5ForCausalLM";
  hf.multimodal_model_type = "qwen3_5";
  hf.multimodal_class = "Qwen3_5ForConditionalGeneration";
  hf.defaults["hidden_size"] = 4096;
  hf.defaults["intermediate_size"] = 12288;
  hf.defaults["num_hidden_layers"] = 32;
  hf.defaults["num_key_value_heads"] = 4;
  hf.read = [](const HfConfig& config, Architecture& a) {
    read_hf_hybrid(config, a);
    read_hf_mrope(config, qwen3_5_mrope_section(), a);
  };
  return family;
}

}  // namespace tensorferry
