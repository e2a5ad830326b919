#include "model/blocks/attention.h"
#include "model/blocks/experts.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

void describe_qwen3_custom_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  const Dim latent = layer.size("attention_output_dim"_key, "embed");
  add_llama_attention(layer, spec, {.outputs = latent});
  layer.norm("latent_norm", latent);
  add_routed_experts(layer.under("moe_block", "mlp"), *spec.experts,
                     {.inputs = layer.size("moe_expert_input_dim"_key)});
  if (latent.size != layer.architecture().embed)
    layer.dense("layer_up_projection", {{"mlp", latent.size, latent.setting}}, {layer.embed()});
}

}  // namespace

// Attention ends in a narrower latent, in which the experts work.
Family qwen3_custom_family() {
  return {.title = "Qwen3 custom MoE",
          .maxtext = {.decoder_block = "qwen3_custom_moe", .read = qwen3_moe_family().maxtext.read},
          .describe_layer = describe_qwen3_custom_layer};
}

}  // namespace tensorferry
