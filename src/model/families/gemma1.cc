#include "model/blocks/attention.h"
#include "model/blocks/mlp.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

void describe_gemma1_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  layer.norm({Role::kAttentionNorm, "pre_self_attention_norm", "input_layernorm"});
  add_attention(layer, *spec.grouped());
  layer.norm({Role::kMlpNorm, "pre_ffw_norm", "post_attention_layernorm"});
  add_plain_mlp(layer, spec);
}

}  // namespace

Family gemma1_family() {
  return {.title = "Gemma",
          .maxtext = {.decoder_block = "gemma"},
          .describe_layer = describe_gemma1_layer};
}

}  // namespace tensorferry
