#include "base/json.h"
#include "model/blocks/gemma_layer.h"
#include "model/blocks/mlp.h"
#include "model/blocks/siglip.h"
#include "model/blocks/sliding_window.h"
#include "model/families/all.h"
#include "model/hf_rope.h"

namespace tensorferry {
namespace {

constexpr int64_t kGemma3Cycle = 6;

void describe_gemma3_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_gemma_attention_and_norms(layer, spec, {.norm_fold = Fold::plus(1)});
  add_plain_mlp(layer, spec);
}

void read_maxtext_gemma3(const ModelSettings& settings, Architecture& a) {
  a.cycle = kGemma3Cycle;
  gemma2_family().maxtext.read(settings, a);
  set_qk_norm(a, QkNorm::kPerHead);
  for (LayerSpec& layer : a.layers) {
    if (layer.window > 0 && layer.rope.type == "linear") layer.rope = {layer.rope.base};
  }
}

void write_maxtext_gemma3(const Architecture& a, SettingsWriter& out) {
  write_maxtext_gemma(a, out);
  out.set("local_rope_max_timescale"_key, a.local_layer().rope.base);
}

Rope gemma3_global_rope(const HfConfig& config) {
  return read_hf_rope(config, config.child("rope_parameters").child(kFullLayers),
                      {"rope_theta", "rope_scaling", 1e6});
}

void read_hf_gemma3(const HfConfig& config, Architecture& a) {
  a.cycle = kGemma3Cycle;
  gemma2_family().hf.read(config, a);
  set_qk_norm(a, QkNorm::kPerHead);
  const Rope local = read_hf_rope(config, config.child("rope_parameters").child(kSlidingLayers),
                                  {"rope_local_base_freq", "", 1e4});
  set_rope_by_window(a, gemma3_global_rope(config), local);
}

void write_hf_gemma3(const Architecture& a, Json& config) {
  gemma2_family().hf.write(a, config);
  // In a model too shallow for a global layer, its RoPE stays as it was.
  const Rope global = a.global_layer().window == 0 ? a.global_layer().rope
                                                   : gemma3_global_rope({config, kHfConfigFile});
  const Rope& local = a.local_layer().rope;
  write_hf_rope(global, config);
  config["rope_local_base_freq"] = local.base;
  config["rope_parameters"] = {{kFullLayers, rope_parameters(global)},
                               {kSlidingLayers, rope_parameters(local)}};
  config.emplace("sliding_window_pattern", kGemma3Cycle);
}

}  // namespace

Family gemma3_family() {
  Family family = gemma2_family();
  family.title = "Gemma 3";
  MaxTextTraits& maxtext = family.maxtext;
  maxtext.decoder_block = "gemma3";
  maxtext.read = read_maxtext_gemma3;
  maxtext.write = write_maxtext_gemma3;
  maxtext.scan = {.kind = ScanLayout::kStackPerPlace, .keeps_remainder = true};
  maxtext.unused_last_tokens = 64;  // The image token, and padding.

  HfTraits& hf = family.hf;
  hf.model_type = "gemma3_text";
  hf.causal_lm_class = "Gemma3ForCausalLM";
  hf.multimodal_model_type = "gemma3";
  hf.multimodal_class = "Gemma3ForConditionalGeneration";
  hf.defaults["vocab_size"] = 262208;
  hf.defaults["max_position_embeddings"] = 131072;
  hf.defaults.erase("attn_logit_softcapping");
  hf.defaults.erase("final_logit_softcapping");
  hf.read = read_hf_gemma3;
  hf.write = write_hf_gemma3;
  hf.has_rope_by_layer_type = true;

  family.vllm.takes_vision_tower = true;
  family.describe_layer = describe_gemma3_layer;
  family.embedding_scale = EmbeddingScale::kRoundedToBfloat16;  // It was trained so.
  family.vision = &siglip_tower();
  return family;
}

}  // namespace tensorferry
