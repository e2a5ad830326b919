#include "model/blocks/attention.h"
#include "model/blocks/mlp.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

void describe_llama_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_llama_attention(layer, spec, {.query_fold = query_scale_of(spec)});
  add_plain_mlp(layer, spec);
}

void read_maxtext_llama(const ModelSettings& settings, Architecture& a) {
  const double cap = settings.number("attn_logits_soft_cap"_key);
  for (LayerSpec& layer : a.layers) layer.attention_cap = cap;
}

std::string llama_preset_disagreement(const Model& model) {
  if (model.name() != "llama3.3-70b" || model.form.rope_pairs) return "";
  return "MaxText runs llama3.3-70b without the published model's RoPE scaling, and so will this "
         "export. If it was trained with rope_type=llama3.1, pass that.";
}

}  // namespace

Family llama_family() {
  return {.title = "Llama",
          .maxtext = {.decoder_block = "llama2",
                      .read = read_maxtext_llama,
                      .default_version = MaxTextVersion::kE591f30,
                      .has_both_rope_orders = true},
          .hf = {.model_type = "llama",
                 .causal_lm_class = "LlamaForCausalLM",
                 .defaults = {{"vocab_size", 32000},
                              {"hidden_size", 4096},
                              {"intermediate_size", 11008},
                              {"max_position_embeddings", 2048},
                              {"num_hidden_layers", 32},
                              {"num_attention_heads", 32}}},
          .describe_layer = describe_llama_layer,
          .preset_disagreement = llama_preset_disagreement};
}

}  // namespace tensorferry
