#include "base/json.h"
#include "model/blocks/attention.h"
#include "model/blocks/mlp.h"
#include "model/blocks/sliding_window.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

// Both sides scale the scores at run time, so nothing is folded.
void describe_qwen2_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_llama_attention(layer, spec);
  add_plain_mlp(layer, spec);
}

void read_maxtext_qwen2(const ModelSettings& settings, Architecture& a) {
  set_attention_biases(a, settings.flag("attention_bias"_key), false);
  set_qk_norm_if(a, settings.flag("use_qk_norm"_key));
}

void read_hf_qwen2(const HfConfig& config, Architecture& a) {
  set_attention_biases(a, true, false);
  if (!config.flag("use_sliding_window")) return;
  const auto first = static_cast<int64_t>(config.number("max_window_layers"));
  for (int64_t layer = std::max<int64_t>(first, 0); layer < a.depth(); ++layer)
    a.layers[layer].window = config.positive("sliding_window", 0);
  read_layer_types(config, a);
}

void write_hf_qwen2(const Architecture& a, Json& config) {
  config["use_sliding_window"] = a.widest_window() > 0;
  if (a.widest_window() > 0) return;
  config.emplace("sliding_window", nullptr);
  if (config.contains("layer_types")) write_layer_types(a, config);
}

}  // namespace

Family qwen2_family() {
  return {.title = "Qwen2.5",
          .maxtext = {.decoder_block = "qwen2",
                      .read = read_maxtext_qwen2,
                      .default_version = MaxTextVersion::kE591f30},
          .hf = {.model_type = "qwen2",
                 .causal_lm_class = "Qwen2ForCausalLM",
                 .defaults = {{"vocab_size", 151936},
                              {"hidden_size", 4096},
                              {"intermediate_size", 22016},
                              {"num_hidden_layers", 32},
                              {"num_attention_heads", 32},
                              {"num_key_value_heads", 32},
                              {"sliding_window", 4096},
                              {"max_window_layers", 28},
                              {"max_position_embeddings", 32768}},
                 .read = read_hf_qwen2,
                 .write = write_hf_qwen2},
          .describe_layer = describe_qwen2_layer,
          .disagreements = {{Property::kSlidingWindow, kMaxTextHasNoWindow}}};
}

}  // namespace tensorferry
