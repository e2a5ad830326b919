// Assembles a family's layers into MaxText's decoder, with what its settings add around them.

#include "model/decoder.h"

#include "base/error.h"
#include "model/blocks/embedding.h"
#include "model/blocks/lora_factors.h"
#include "model/blocks/mtp.h"
#include "model/family.h"
#include "model/tunix_spelling.h"
#include "model/vision.h"

namespace tensorferry {
namespace {

using Scope = WeightList::Scope;

Scope scope_in(const LayerSlot& slot, const Model& model, int64_t layer) {
  const ScanLayout& layout = model.architecture.family->maxtext.scan;
  const bool scanned = model.form.scanned || layout.is_always_stacked;
  Scope scope{layer, fmt::format("{}{}.", layout.root, scanned ? slot.scanned : slot.unscanned)};
  if (scanned && slot.stacked > 0) scope.scan = Dim::slot(slot.logical, slot.index, slot.stacked);
  if (scanned) scope.inner = slot.inner;
  return scope;
}

Scope plain_scope(const Model& model, int64_t layer) {
  const Architecture& a = model.architecture;
  const ScanLayout& layout = a.family->maxtext.scan;
  if (layout.own_slot != nullptr) return scope_in(layout.own_slot(model, layer), model, layer);
  return scope_in(layout.slot(a, model.variant, layer), model, layer);
}

// The pipeline takes the first layers after any dense ones, and leaves the rest outside.
Scope pipeline_scope(const Model& model, int64_t layer) {
  const Architecture& a = model.architecture;
  if (const ScanLayout& own = a.family->maxtext.scan;
      own.own_slot != nullptr || own.is_always_stacked)
    fail(
        "pipeline stages are unsupported for {}. Set ici_pipeline_parallelism=1 and "
        "dcn_pipeline_parallelism=1.",
        a.family->title);
  const Pipeline& pipeline = *model.pipeline;
  const int64_t per_block = a.family->maxtext.scan.layers_per_block;
  const int64_t blocks = blocks_for_pipeline(a);
  const int64_t block = layer / per_block - (a.depth() / per_block - blocks);
  if (block < 0) return plain_scope(model, layer);
  if (const int64_t outside = block - pipeline.layers(); outside >= 0) {
    const std::string stack =
        a.experts() != nullptr ? "moe_layers_outside_pipeline" : "layers_outside_pipeline";
    const LayerSlot slot{fmt::format("{}_{}", stack, outside), stack, outside,
                         blocks - pipeline.layers()};
    return scope_in(slot, model, layer);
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

void add_vision_tower(const Module& root) {
  const Architecture& a = root.architecture();
  if (a.vision) return a.family->vision->describe(root.in_tower(Tower::kVision), *a.vision);
  if (!root.settings().flag("use_multimodal"_key) || a.family->vision != nullptr) return;
  if (a.family->maxtext.has_other_modalities) return;
  fail("use_multimodal=true is unsupported for {}: no vision tower of it is known. Leave it out.",
       a.family->title);
}

}  // namespace

Scope scope_of_layer(const Model& model, int64_t layer) {
  return model.pipeline ? pipeline_scope(model, layer) : plain_scope(model, layer);
}

std::vector<Weight> weights_of(const Model& model) {
  const Architecture& a = model.architecture;
  const Family& family = *a.family;
  WeightList list(model);
  const Module module(list);
  add_embedding_and_head(module);
  if (family.describe_extras != nullptr) family.describe_extras(module);
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    list.enter(scope_of_layer(model, layer));
    family.describe_layer(module, a.layers[layer], layer);
  }
  list.enter({});
  if (module.settings().integer("trainable_position_size"_key) > 0) {
    module.table({Role::kPositions, "decoder.position_embedder.embedding", ""},
                 module.size("trainable_position_size"_key, "vocab"), module.embed("embed_vocab"));
  }
  add_vision_tower(module);
  add_mtp_layers(list);
  std::vector<Weight> weights = list.take();
  if (model.variant.is_tunix) spell_for_tunix(model, weights);
  if (!module.settings().flag("lora.enable_lora"_key)) return weights;
  add_lora_factors(model, weights);
  if (model.variant.omits_lora_base)
    std::erase_if(weights,
                  [](const Weight& weight) { return !is_lora_factor(weight.maxtext.name); });
  return weights;
}

}  // namespace tensorferry
