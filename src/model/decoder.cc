// Assembles a family's layers into MaxText's decoder, with what its settings add around them.

#include "base/error.h"
#include "model/blocks/blocks.h"
#include "model/blocks/lora_factors.h"
#include "model/blocks/mtp.h"
#include "model/family.h"

namespace tensorferry {
namespace {

using Scope = WeightList::Scope;

LayerSlot slot_of(const Model& model, int64_t layer) {
  const Architecture& a = model.architecture;
  return a.linear && model.variant.nests_cycles ? slot_in_nested_cycle(a, layer, "layers")
                                                : a.family->slot(a, layer);
}

Scope plain_scope(const Model& model, int64_t layer, const LayerSlot& slot) {
  const bool scanned = model.form.scanned;
  Scope scope{layer, fmt::format("decoder.{}.", scanned ? slot.scanned : slot.unscanned)};
  if (scanned && slot.stacked > 0) scope.scan = Dim::slot(slot.logical, slot.index, slot.stacked);
  if (scanned) scope.inner = slot.inner;
  return scope;
}

// The pipeline takes the first layers after any dense ones, and leaves the rest outside.
Scope pipeline_scope(const Model& model, int64_t layer) {
  const Architecture& a = model.architecture;
  const Pipeline& pipeline = *model.pipeline;
  const int64_t first = a.experts ? a.experts->dense_layers : 0;
  const int64_t block = layer / a.family->layers_per_block() - first;
  if (block < 0) return plain_scope(model, layer, slot_of(model, layer));
  if (const int64_t outside = block - pipeline.layers(); outside >= 0) {
    const std::string stack = a.experts ? "moe_layers_outside_pipeline" : "layers_outside_pipeline";
    const int64_t count = a.layers / a.family->layers_per_block() - first - pipeline.layers();
    return plain_scope(model, layer, {fmt::format("{}_{}", stack, outside), stack, outside, count});
  }
  Scope scope{layer, "decoder.pipeline_module.layers."};
  const int64_t stage = block / pipeline.per_stage;
  if (pipeline.repeats > 1) {
    scope.leading.push_back(
        Dim::slot("circular_repeats", stage / pipeline.stages, pipeline.repeats));
  }
  scope.leading.push_back(Dim::slot("layers", stage % pipeline.stages, pipeline.stages));
  if (pipeline.per_stage > 1 && pipeline.scans_stage) {
    scope.maxtext_prefix += "scanned_layers.";
    scope.scan = Dim::slot("layers_per_stage", block % pipeline.per_stage, pipeline.per_stage);
  } else if (pipeline.per_stage > 1) {
    scope.maxtext_prefix += fmt::format("layers_{}.", block % pipeline.per_stage);
  }
  return scope;
}

}  // namespace

std::vector<Weight> weights_of(const Model& model) {
  const Architecture& a = model.architecture;
  const Settings& settings = model.settings;
  WeightList list(model);
  a.family->describe_ends(list);
  for (int64_t layer = 0; layer < a.layers; ++layer) {
    list.enter(model.pipeline ? pipeline_scope(model, layer)
                              : plain_scope(model, layer, slot_of(model, layer)));
    a.family->describe_layer(list, layer);
  }
  list.enter({-1, "", false});
  if (const int64_t positions = settings.integer("trainable_position_size"); positions > 0) {
    list.table({"positions", "decoder.position_embedder.embedding", ""},
               {"vocab", positions, "trainable_position_size"}, embed_dim(a, "embed_vocab"));
  }
  list.enter({});
  if (a.vision || settings.flag("use_multimodal")) a.family->describe_vision(list);
  add_mtp_layers(list);
  std::vector<Weight> weights = list.take();
  if (!settings.flag("lora.enable_lora")) return weights;
  add_lora_factors(model, weights);
  if (model.variant.omits_lora_base)
    std::erase_if(weights,
                  [](const Weight& weight) { return !is_lora_factor(weight.maxtext.name); });
  return weights;
}

bool folds_query_scale(const Model& model) {
  WeightList list(model);
  model.architecture.family->describe_layer(list, 0);
  for (const Weight& weight : list.take()) {
    if (weight.role == "query") return !weight.fold.to_maxtext.is_none();
  }
  return false;
}

}  // namespace tensorferry
