#include "model/blocks/attention.h"
#include "model/blocks/experts.h"
#include "model/blocks/mlp.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

void describe_llama4_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_llama_attention(layer, spec);
  if (!spec.experts) return add_plain_mlp(layer, spec);
  const Module moe = layer.under("Llama4MoEBlock_0", "feed_forward");
  add_routed_experts(moe.under("MoeBlock_0"), *spec.experts);
  add_shared_experts(moe.under("shared_experts", "shared_expert"), *spec.experts);
}

// Scanned, the count of layers starts anew in each cycle.
void read_maxtext_llama4(const ModelSettings& settings, Architecture& a) {
  a.cycle = settings.positive("inhomogeneous_layer_cycle_interval"_key);
  Experts experts = read_maxtext_experts(settings, ExpertSize::kOwn, a);
  experts.shared = settings.count("shared_experts"_key);
  const int64_t step = settings.count("interleave_moe_layer_step"_key);
  const bool is_scanned = settings.flag("scan_layers"_key);
  for (int64_t layer = 0; step > 0 && layer < a.depth(); ++layer) {
    if (((is_scanned ? layer % a.cycle : layer) + 1) % step != 0) continue;
    a.layers[layer].mlp = 0;
    a.layers[layer].experts = experts;
  }
}

}  // namespace

// Every few layers have experts in place of the MLP. Its query and key norms have no weights.
Family llama4_family() {
  return {.title = "Llama 4",
          .maxtext = {.decoder_block = "llama4",
                      .read = read_maxtext_llama4,
                      .scan = {.kind = ScanLayout::kStackPerPlace}},
          .describe_layer = describe_llama4_layer};
}

}  // namespace tensorferry
