#include "model/blocks/attention.h"
#include "model/blocks/experts.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

void describe_mixtral_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_llama_attention(layer, spec, {.query_fold = query_scale_of(spec)});
  const char* hf = layer.model().variant.legacy_moe_module ? "block_sparse_moe" : "mlp";
  add_routed_experts(layer.under("MoeBlock_0", hf), *spec.experts,
                     {.size = ExpertSize::kOfMlp, .hf_kernels = {"w1", "w3", "w2"}});
}

void read_maxtext_mixtral(const ModelSettings& settings, Architecture& a) {
  replace_mlps(a, read_maxtext_experts(settings, ExpertSize::kOfMlp, a));
}

void read_hf_mixtral(const HfConfig& config, Architecture& a) {
  mistral_family().hf.read(config, a);
  replace_mlps(a, read_hf_experts(config, ExpertSize::kOfMlp, a));
}

void write_hf_mixtral(const Architecture& a, Json& config) {
  mistral_family().hf.write(a, config);
  write_hf_experts(*a.experts(), ExpertSize::kOfMlp, {"num_local_experts"}, config);
}

}  // namespace

// Mistral, with experts for its MLP.
Family mixtral_family() {
  return {.title = "Mixtral",
          .maxtext = {.decoder_block = "mixtral",
                      .read = read_maxtext_mixtral,
                      .write = write_maxtext_experts,
                      .default_version = MaxTextVersion::kE591f30},
          .hf = {.model_type = "mixtral",
                 .causal_lm_class = "MixtralForCausalLM",
                 .defaults = {{"vocab_size", 32000},
                              {"hidden_size", 4096},
                              {"intermediate_size", 14336},
                              {"max_position_embeddings", 131072},
                              {"num_hidden_layers", 32},
                              {"num_attention_heads", 32},
                              {"num_key_value_heads", 8},
                              {"rms_norm_eps", 1e-05},
                              {"num_experts_per_tok", 2}},
                 .default_rope_theta = 1e6,
                 .default_num_experts = 8,
                 .read = read_hf_mixtral,
                 .write = write_hf_mixtral},
          .describe_layer = describe_mixtral_layer,
          .disagreements = mistral_family().disagreements};
}

}  // namespace tensorferry
