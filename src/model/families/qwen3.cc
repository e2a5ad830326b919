#include "model/blocks/attention.h"
#include "model/families/all.h"

namespace tensorferry {

// Qwen2, with norms on its queries and keys in place of the biases.
Family qwen3_family() {
  Family family = qwen2_family();
  family.title = "Qwen3";
  family.maxtext.decoder_block = family.hf.model_type = "qwen3";
  family.maxtext.read = [](const ModelSettings& settings, Architecture& a) {
    set_qk_norm_if(a, settings.flag("use_qk_norm"_key));
  };
  family.maxtext.has_fp8_scales = true;
  family.hf.causal_lm_class = "Qwen3ForCausalLM";
  family.hf.defaults["head_dim"] = 128;
  family.hf.read = [](const HfConfig& config, Architecture& a) {
    qwen2_family().hf.read(config, a);
    set_attention_biases(a, false, false);
    set_qk_norm(a, QkNorm::kPerHead);
  };
  return family;
}

}  // namespace tensorferry
