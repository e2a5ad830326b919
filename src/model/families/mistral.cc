#include "base/json.h"
#include "model/blocks/sliding_window.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

void read_hf_mistral(const HfConfig& config, Architecture& a) {
  for (LayerSpec& layer : a.layers) layer.window = config.positive("sliding_window", 0);
}

void write_hf_mistral(const Architecture& a, Json& config) {
  config["sliding_window"] = a.widest_window() > 0 ? Json(a.widest_window()) : Json();
}

}  // namespace

// MaxText's Mistral always attends to everything, whatever window the model was trained with.
Family mistral_family() {
  return {.title = "Mistral",
          .maxtext = {.decoder_block = "mistral", .default_version = MaxTextVersion::kE591f30},
          .hf = {.model_type = "mistral",
                 .causal_lm_class = "MistralForCausalLM",
                 .defaults = {{"vocab_size", 32000},
                              {"hidden_size", 4096},
                              {"intermediate_size", 14336},
                              {"max_position_embeddings", 131072},
                              {"num_hidden_layers", 32},
                              {"num_attention_heads", 32},
                              {"num_key_value_heads", 8},
                              {"sliding_window", 4096}},
                 .read = read_hf_mistral,
                 .write = write_hf_mistral},
          .describe_layer = llama_family().describe_layer,
          .disagreements = {{Property::kSlidingWindow, kMaxTextHasNoWindow}}};
}

}  // namespace tensorferry
