#include "convert/source_model.h"
#include "formats/safetensors/reader.h"
#include "formats/safetensors/writer.h"
#include "lora/peft.h"
#include "model/family.h"
#include "model/folds.h"

namespace tensorferry {
namespace {

// PEFT finds a module by its path in the class that the base is loaded as.
bool is_loaded_nested(const Identity& identity, Notes& notes) {
  const HfTraits& hf = identity.model.architecture.family->hf;
  if (hf.multimodal_class.empty()) return false;
  const bool is_nested =
      hf.is_loaded_with_tower && (!identity.config || identity.config->has("text_config"));
  notes.say(fmt::format("the adapter fits a base that is loaded as {}.",
                        is_nested ? hf.multimodal_class : hf.causal_lm_class));
  return is_nested;
}

}  // namespace

Output peft_output(ModelSource source, const ConvertOptions& options, Notes& notes) {
  const bool is_alone = has_only_lora_factors(source.tree);
  const Adapter adapter = take_adapter(source, notes);
  WeightTree& tree = source.tree;
  if (adapter.empty()) {
    fail(
        "{} has no LoRA factors of MaxText's, so there is no adapter to export. Give the "
        "checkpoint that the LoRA run saved.",
        tree.checkpoint.path.string());
  }
  Output output;
  output.source_text =
      fmt::format("{}, LoRA factors of rank {}", tree.is_tunix ? "Tunix" : "MaxText", adapter.rank);
  output.target_text = "PEFT adapter";
  output.destination.path = options.destination;
  output.destination.sources = tree.checkpoint.sources();

  if (is_alone) tree.tensors = adapter.factors;
  source.request = without_lora(source.request);
  const Identity identity = identify(std::move(source), Purpose::kExport, notes);
  const Model& model = identity.model;
  warn_of_assumptions(identity, notes);
  if (identity.differs_from_config) {
    notes.warn(
        "an adapter has no config.json, so give its base the values that Tunix trained with, or "
        "export the merged model with --to hf.");
  }
  PeftAdapter peft =
      plan_peft_adapter(adapter, model, is_loaded_nested(identity, notes), options.dtype);
  if (identity.tree.side == Side::kMaxText) announce_folds(model, peft.kernels, notes);
  if (is_alone && options.target != Target::kPeft) {
    notes.say(fmt::format(
        "the output is a PEFT adapter, without its base. For a merged model, pass {} --to hf.",
        identity.lineage.base.empty() ? "the model that it adapts as --base, with" : "--base run"));
  }
  output.plan = std::move(peft.plan);
  choose_tiles(output.plan, Tiling::kOutputOrder);
  output.destination.open = [](StagedOutput& staged, const std::vector<OutputTensor>& tensors) {
    return write_safetensors_file(staged, tensors, kAdapterFile);
  };
  output.destination.write_companions = [config = peft.config,
                                         qtype = adapter.weight_qtype](const Path& folder) {
    write_file(folder / kPeftConfigFile, config);
    if (qtype.empty()) return;
    write_file(folder / kModelCardFile,
               fmt::format("This adapter was trained on quantised base weights.\n\n{}{}\n",
                           kWeightQtypeLabel, qtype));
  };
  return output;
}

}  // namespace tensorferry
