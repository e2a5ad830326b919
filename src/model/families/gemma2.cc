#include "base/json.h"
#include "model/blocks/gemma_layer.h"
#include "model/blocks/mlp.h"
#include "model/blocks/sliding_window.h"
#include "model/families/all.h"
#include "model/hf_model.h"

namespace tensorferry {
namespace {

constexpr int64_t kGemma2Pattern = 2;

void describe_gemma2_layer(const Module& layer, const LayerSpec& spec, int64_t number) {
  const std::string suffix = number % kGemma2Pattern == 0 ? "_local" : "_global";
  add_gemma_attention_and_norms(layer, spec,
                                {suffix, Fold::plus(1), {.query_fold = query_scale_of(spec)}});
  add_mlp(layer.under("mlp" + suffix, "mlp"), {"mlp", spec.mlp, "base_mlp_dim"});
}

// Gemma 3 has the next three functions too, with a longer pattern.
int64_t pattern_of(const Architecture& a) { return std::max(a.cycle, kGemma2Pattern); }

void read_maxtext_gemma2(const ModelSettings& settings, Architecture& a) {
  read_maxtext_gemma(settings, pattern_of(a), a);
  Rope local = a.layers[0].rope;
  const double local_base = settings.number("local_rope_max_timescale"_key);
  if (local_base > 0 && is_one_of(local.type, {"default", "linear"})) local.base = local_base;
  set_rope_by_window(a, Rope(a.layers[0].rope), local);
  // The 27B models scale their queries by the hidden size per head.
  if (!settings.text("model_name"_key).ends_with("-27b")) return;
  const int64_t per_head =
      settings.positive("base_emb_dim"_key) / settings.positive("base_num_query_heads"_key);
  for (LayerSpec& layer : a.layers) layer.query_scalar = static_cast<double>(per_head);
}

void read_hf_gemma2(const HfConfig& config, Architecture& a) {
  read_hf_gemma(config, config.positive("sliding_window_pattern", pattern_of(a)), a);
  for (LayerSpec& layer : a.layers) {
    layer.query_scalar = config.number("query_pre_attn_scalar");
    layer.attention_cap = config.number("attn_logit_softcapping", 0);
  }
}

void write_hf_gemma2(const Architecture& a, Json& config) {
  write_hf_gemma(a, config);
  const LayerSpec& layer = a.global_layer();
  config["query_pre_attn_scalar"] = whole_if_possible(layer.query_scalar);
  config["attn_logit_softcapping"] = layer.attention_cap == 0 ? Json() : Json(layer.attention_cap);
}

}  // namespace

// One of MaxText's layers is a sliding layer and a global one.
Family gemma2_family() {
  return {.title = "Gemma 2",
          .maxtext = {.decoder_block = "gemma2",
                      .read = read_maxtext_gemma2,
                      .write = write_maxtext_gemma,
                      .scan = {.layers_per_block = kGemma2Pattern},
                      .default_version = MaxTextVersion::kE591f30},
          .hf = {.model_type = "gemma2",
                 .causal_lm_class = "Gemma2ForCausalLM",
                 .defaults = {{"vocab_size", 256000},
                              {"hidden_size", 2304},
                              {"intermediate_size", 9216},
                              {"num_hidden_layers", 26},
                              {"num_attention_heads", 8},
                              {"num_key_value_heads", 4},
                              {"head_dim", 256},
                              {"query_pre_attn_scalar", 256},
                              {"sliding_window", 4096},
                              {"tie_word_embeddings", true},
                              {"attn_logit_softcapping", 50},
                              {"final_logit_softcapping", 30},
                              {"max_position_embeddings", 8192}},
                 .read = read_hf_gemma2,
                 .write = write_hf_gemma2,
                 .keys = {{Property::kActivation, "hidden_activation"}},
                 .zero_centered_norms = true},
          .describe_layer = describe_gemma2_layer,
          .embedding_scale = EmbeddingScale::kExact,
          .norm_fold = Fold::plus(1)};
}

}  // namespace tensorferry
