#include "model/blocks/mrope.h"
#include "model/blocks/qwen_hybrid.h"
#include "model/blocks/qwen_vision.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

void write_maxtext_qwen3_5(const Architecture& a, SettingsWriter& out) {
  write_maxtext_hybrid(a, out);
  write_maxtext_mrope(a, out);
}

void write_hf_qwen3_5(const Architecture& a, Json& config) {
  write_hf_hybrid(a, config);
  write_hf_mrope(a, config);
}

}  // namespace

// Qwen3-Next with a vision tower. MaxText stores the two alike, and Hugging Face does not.
Family qwen3_5_moe_family() {
  Family family = qwen3_next_family();
  family.title = "Qwen3.5";
  family.maxtext.decoder_block = "qwen3_5";
  family.maxtext.read = [](const ModelSettings& settings, Architecture& a) {
    qwen3_next_family().maxtext.read(settings, a);
    read_maxtext_mrope(settings, a);
  };
  family.maxtext.write = write_maxtext_qwen3_5;
  family.maxtext.remat.layer_input = false;

  HfTraits& hf = family.hf;
  hf.model_type = "qwen3_5_moe_text";
  hf.causal_lm_class = "Qwen3_5MoeForCausalLM";
  hf.multimodal_model_type = "qwen3_5_moe";
  hf.multimodal_class = "Qwen3_5MoeForConditionalGeneration";
  hf.defaults["vocab_size"] = 248320;
  hf.defaults["num_hidden_layers"] = 40;
  hf.defaults["num_experts_per_tok"] = 8;
  hf.default_num_experts = 256;
  hf.read = [](const HfConfig& config, Architecture& a) {
    read_hf_hybrid(config, a);
    read_hf_mrope(config, qwen3_5_mrope_section(), a);
    read_hf_hybrid_experts(config, /*norm_topk_prob=*/true, a);
  };
  hf.write = write_hf_qwen3_5;
  hf.published.fused_hf_experts = true;
  hf.splits_experts_in = {Fp8Scheme::kBlocks, Fp8Scheme::kChannels};

  family.vllm.prefix = "vllm_model.language_model.";
  family.describe_layer = [](const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
    add_hybrid_layer(layer, spec, /*hf_splits=*/true);
  };
  family.vision = &qwen_vision_tower();
  return family;
}

}  // namespace tensorferry
