#include "model/blocks/attention.h"
#include "model/blocks/experts.h"
#include "model/blocks/mlp.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

void describe_envy_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_llama_attention(layer, spec);
  if (spec.experts) {
    add_routed_experts(layer.under("MoeBlock_0", "mlp"), *spec.experts);
  } else {
    add_plain_mlp(layer, spec);
  }
  if (spec.norms.after_mlp) layer.norm({Role::kPostMlpNorm, "post_ffw_norm", ""});
}

void read_maxtext_envy(const ModelSettings& settings, Architecture& a) {
  llama4_family().maxtext.read(settings, a);
  set_qk_norm_if(a, settings.flag("use_qk_norm"_key));
  for (LayerSpec& layer : a.layers) {
    layer.norms.after_mlp = settings.flag("use_post_ffw_norm"_key);
    if (layer.experts) layer.experts->shared = 0;
  }
}

}  // namespace

// MaxText's model after Switch. It places its experts as Llama 4 does, and shares none.
Family envy_family() {
  return {.title = "Envy",
          .maxtext = {.decoder_block = "envy",
                      .read = read_maxtext_envy,
                      .scan = {.kind = ScanLayout::kStackPerPlace}},
          .describe_layer = describe_envy_layer};
}

}  // namespace tensorferry
