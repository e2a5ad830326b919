#include "convert/tunix_output.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "convert/exported_model.h"
#include "convert/orbax_step.h"
#include "convert/source_model.h"
#include "convert/train_state/train_state.h"
#include "identify/choose_settings.h"
#include "identify/identify_tunix.h"
#include "model/family.h"
#include "model/tunix_models.h"
#include "model/tunix_spelling.h"
#include "plan/model_plan.h"

namespace tensorferry {
namespace {

// Tunix builds a model without its tower unless it is asked to, and then restores no tree with one.
void leave_out_tower_unless_asked(ModelSource& source, Notes& notes) {
  WeightTree& tree = source.tree;
  if (tree.is_tunix || tree.vision.empty() || source.request.overrides.contains("use_multimodal"))
    return;
  notes.warn(fmt::format(
      "leaving out the vision tower's {}, as Tunix does by default. For a Gemma that is built with "
      "text_only=False, pass use_multimodal=true.",
      count_of(std::exchange(tree.vision, {}).size(), "tensor")));
}

void require_tunix_can_build(const Architecture& a) {
  const Family& family = *a.family;
  if (find_tunix_model(family) == nullptr) {
    fail(
        "tunix.models has no {}. Tunix trains MaxText's model of it from --tree nnx-sft or nnx-rl.",
        family.title);
  }
  const TunixModel& tunix = tunix_model(family);
  const auto is_dense = [](const LayerSpec& layer) { return !layer.experts; };
  const char* lacking = nullptr;
  if (a.experts() != nullptr && std::ranges::any_of(a.layers, is_dense))
    lacking = "dense layers among layers with experts";
  if (a.per_layer_input && a.per_layer_input->vocab != a.vocab)
    lacking = "per-layer embedding with a vocabulary of its own";
  if (lacking != nullptr) fail("Tunix's {} has no {}.", tunix.class_name, lacking);
}

std::string loading_code(const Architecture& a, const Path& root) {
  const TunixModel& tunix = tunix_model(*a.family);
  return fmt::format(
      "from tunix.models.{0}.model import {1}\n"
      "from tunix.sft.checkpoint_manager import CheckpointManager\n"
      "model = {1}(config, rngs=nnx.Rngs(0){3})\n"
      "CheckpointManager({2}).maybe_restore(model)",
      tunix.module, tunix.class_name,
      Json(is_remote(root) ? root.string() : std::filesystem::absolute(root).string())
          .dump(-1, ' ', false, Json::error_handler_t::replace),
      a.vision && tunix.module == "gemma4" ? ", text_only=False" : "");
}

// Outputs are named by their paths in the model.
Plan plan_tunix_model(const WeightTree& tree, const Model& model, std::optional<DType> dtype) {
  Model target = model;
  target.variant = {.is_tunix = true};
  target.form.vocab_rows = target.architecture.vocab;
  Plan plan = plan_model(tree, model, target, Side::kHf, dtype);
  // Tunix's own loader fills them so too.
  for (const auto& [name, donor] : unused_tunix_tensors(model.architecture)) {
    const auto original = std::ranges::find(plan.outputs, donor, &OutputTensor::name);
    plan.moves.push_back(plan.moves[original - plan.outputs.begin()]);
    plan.outputs.push_back(*original);
    plan.outputs.back().name = name;
  }
  return plan;
}

}  // namespace

Output tunix_output(ModelSource source, const ConvertOptions& given, Notes& notes) {
  if (given.devices) fail("--devices cuts for MaxText's meshes. Leave it out with --tree tunix.");
  leave_out_tower_unless_asked(source, notes);
  ConvertOptions options = given;
  const Identity known = exported_source(std::move(source), options, notes);
  const Architecture& a = known.model.architecture;
  require_tunix_can_build(a);
  if (const std::string text = tunix_disagreement(a); !text.empty())
    notes.warn(text + ". Its results will differ from the source's.");

  Output output;
  describe_source(known, options, output);
  output.target_text = "Tunix, " + tunix_model(*a.family).class_name;
  output.tunix_code = loading_code(a, options.destination);
  output.plan = plan_tunix_model(known.tree, known.model, options.dtype);
  choose_tiles(output.plan, Tiling::kSourceOrder);
  OrbaxOptions orbax{{{kWeightsItem}}, options.compress, false};
  for (const OutputTensor& tensor : output.plan.outputs) orbax.chunks.push_back(tensor.tile);

  // The record has the config.json of an export, so it describes these weights by itself.
  const bool is_hf =
      known.tree.side == Side::kHf && !known.tree.is_tunix && !known.differs_from_config;
  const Json config =
      is_hf ? known.config->json() : exported_config(known, options, output.plan, notes);
  const Record record{
      differences_from_preset(nearest_maxtext_model(a, {}).settings), {}, known.assumed};
  if (options.train_state) {
    carry_train_state(known, known.model, options, output, orbax, notes);
  } else {
    for (OutputTensor& tensor : output.plan.outputs) tensor.name += ".value";
  }
  const Path tree = write_as_step(options, orbax, output);
  output.destination.write_companions = [tree, record, text = format_json(config),
                                         files = files_to_carry(known, options)](const Path& root) {
    write_record(root / tree, record, files, text);
  };
  return output;
}

}  // namespace tensorferry
