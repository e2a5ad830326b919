#include "model/blocks/mrope.h"
#include "model/blocks/qwen3_vl.h"
#include "model/families/all.h"

namespace tensorferry {

// Qwen3-MoE with Qwen3-VL's tower.
Family qwen3_vl_moe_family() {
  Family family = with_qwen3_vl_tower(qwen3_moe_family());
  family.title = "Qwen3-VL MoE";
  family.maxtext.read = [](const ModelSettings& settings, Architecture& a) {
    qwen3_moe_family().maxtext.read(settings, a);
    read_maxtext_mrope(settings, a);
  };
  family.maxtext.write = [](const Architecture& a, SettingsWriter& out) {
    qwen3_moe_family().maxtext.write(a, out);
    write_maxtext_qwen3_vl(a, out);
  };

  HfTraits& hf = family.hf;
  hf.model_type = "qwen3_vl_moe_text";
  hf.causal_lm_class = "Qwen3VLMoeTextModel";
  hf.multimodal_model_type = "qwen3_vl_moe";
  hf.multimodal_class = "Qwen3VLMoeForConditionalGeneration";
  hf.defaults["num_attention_heads"] = hf.defaults["num_key_value_heads"] = 16;
  hf.defaults["moe_intermediate_size"] = 1408;
  hf.defaults["num_experts_per_tok"] = 4;
  hf.default_num_experts = 60;
  // Its router always normalises.
  hf.read = [](const HfConfig& config, Architecture& a) {
    qwen3_moe_family().hf.read(config, a);
    read_hf_qwen3_vl(config, a);
    for (LayerSpec& layer : a.layers) layer.experts->routing.norm_topk_prob = true;
  };
  hf.write = [](const Architecture& a, Json& config) {
    qwen3_moe_family().hf.write(a, config);
    write_hf_mrope(a, config);
  };
  hf.published = {.fused_hf_experts = true, .hf_experts_inputs_first = true};
  return family;
}

}  // namespace tensorferry
