#include "base/error.h"
#include "model/blocks/qwen_hybrid.h"
#include "model/blocks/qwen_vision.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

void write_maxtext_qwen3_5(const Architecture& a, SettingsWriter& out) {
  write_maxtext_hybrid(a, out);
  const LayerSpec& layer = a.global_layer();
  if (layer.linear() != nullptr) return;
  // MaxText needs them to add up to the rotated pairs. Text turns all three alike.
  const double rotated =
      static_cast<double>(layer.heads().head_dim) * layer.rope.partial_rotary_factor;
  const int64_t pairs = static_cast<int64_t>(rotated) / 2;
  out.set("mrope_section"_key,
          fmt::format("[{},{},{}]", (pairs + 2) / 3, (pairs + 1) / 3, pairs / 3));
}

}  // namespace

// Qwen3-Next with a vision tower. MaxText stores the two alike, and Hugging Face does not.
Family qwen3_5_moe_family() {
  Family family = qwen3_next_family();
  family.title = "Qwen3.5";
  family.maxtext.decoder_block = "qwen3_5";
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
    read_hf_hybrid_experts(config, /*norm_topk_prob=*/true, a);
  };
  hf.write = write_hf_hybrid;
  hf.published.fused_hf_experts = true;

  family.vllm.prefix = "vllm_model.language_model.";
  family.describe_layer = [](const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
    add_hybrid_layer(layer, spec, /*hf_splits=*/true);
  };
  family.vision = &qwen_vision_tower();
  return family;
}

}  // namespace tensorferry
