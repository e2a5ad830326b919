#pragma once

#include "config/hf_config.h"
#include "model/blocks/attention.h"

namespace tensorferry {

// What Gemma 2, 3 and 4 share: four norms in a layer, a soft cap on the logits, and a cycle of
// sliding layers that ends in a global one.

struct GemmaLayerOptions {
  std::string suffix;  // It ends the name of each of MaxText's modules.
  Fold norm_fold;
  AttentionOptions attention;
};

// All of a layer but its MLP.
void add_gemma_attention_and_norms(const Module& layer, const LayerSpec& spec,
                                   GemmaLayerOptions options);

void read_hf_gemma(const HfConfig& config, int64_t pattern, Architecture& architecture);
void write_hf_gemma(const Architecture& architecture, Json& config);
void read_maxtext_gemma(const ModelSettings& settings, int64_t pattern, Architecture& architecture);
void write_maxtext_gemma(const Architecture& architecture, SettingsWriter& out);

}  // namespace tensorferry
