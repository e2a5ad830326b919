#include "convert/adapter_output.h"

#include "base/json.h"
#include "convert/orbax_step.h"
#include "convert/source_model.h"
#include "formats/safetensors/reader.h"
#include "formats/safetensors/writer.h"
#include "identify/original.h"
#include "identify/peft_source.h"
#include "lora/factor_plan.h"
#include "lora/maxtext_factors.h"
#include "lora/peft.h"
#include "lora/peft_adapter.h"
#include "plan/model_plan.h"

namespace tensorferry {
namespace {

void say_how_to_merge(const ModelSource& source, const ConvertOptions& options, const char* kind,
                      Notes& notes) {
  const char* base = options.request.has_base()    ? ""
                     : source.lineage.base.empty() ? "the model that it adapts as --base, with "
                                                   : "--base run ";
  notes.say(fmt::format(
      "the output is a {} adapter, without its base. For a merged model, pass {}--to hf. For a "
      "merged MaxText checkpoint, convert the base with --to maxtext and "
      "lora.lora_restore_path={}.",
      kind, base, options.source.string()));
}

Output copy_of_peft(ModelSource source, const ConvertOptions& options, Notes& notes) {
  if (options.compress) fail("--compress is for MaxText output. Leave it out.");
  const Adapter adapter = take_adapter(source, notes);
  say_how_to_merge(source, options, "PEFT", notes);
  const Checkpoint stored = open_checkpoint(adapter.path, notes);
  Output output{plan_copy(stored.tensors, options.dtype), "PEFT adapter", "PEFT adapter"};
  choose_tiles(output.plan, Tiling::kOutputOrder);
  output.destination = {.path = options.destination, .sources = stored.sources()};
  output.destination.open = [](StagedOutput& staged, const std::vector<OutputTensor>& tensors) {
    return write_safetensors_file(staged, tensors, kAdapterFile);
  };
  FileSet files = companion_files(stored.folder());
  files[kPeftConfigFile] = stored.folder() / kPeftConfigFile;
  output.destination.write_companions = [files](const Path& folder) { copy_files(files, folder); };
  return output;
}

// MaxText restores the factors beside the base's kernels, so they must be in its layout.
void require_layout_of_base(const Identity& base, const ModelRequest& request) {
  for (const std::string& key : layout_keys()) {
    const auto said = request.overrides.find(key);
    if (said == request.overrides.end() || base.model.settings.equals(key, said->second)) continue;
    fail(
        "the base {} has {}={}, and its adapter must too. Leave the setting out, or rescan the "
        "base first.",
        base.tree.checkpoint.path.string(), key, base.model.settings.text(key));
  }
}

// Its model is the one that MaxText will build.
Identity base_in_maxtext(ModelSource source, const ConvertOptions& given, Notes& notes) {
  ConvertOptions options = given;
  options.request = source.request = without_lora(source.request);
  if (!source.adapter && options.request.name().empty()) {
    fail(
        "{} is a PEFT adapter, which does not say what sizes its model has. Give that model as "
        "--base, or name it with --model. To merge the two, pass --base with --to hf.",
        source.tree.checkpoint.path.string());
  }
  Identity base;
  if (std::exchange(source.adapter, {})) {
    base = checked_source(std::move(source), options, Side::kMaxText, notes);
    if (base.tree.side == Side::kMaxText) {
      require_layout_of_base(base, options.request);
      return base;
    }
  } else {
    base.tree = {.checkpoint = source.tree.checkpoint, .side = Side::kMaxText};
    base.model = model_from_settings(settings_of(options.request.overrides, options.request.file));
  }
  base.model = maxtext_target(base, options, notes);
  return base;
}

void require_only_factors(const Adapter& adapter, const Model& model) {
  Strings names = left_out_of(adapter, model);
  for (const auto& [name, tensor] : adapter.saved) names.push_back(tensor.name);
  if (names.empty()) return;
  fail("{} holds {}, and a MaxText adapter has only the LoRA factors of the decoder's kernels. {}",
       adapter.path.string(), list_some(names, 2), kMergeInstead);
}

void note_one_rank_and_alpha(const MaxTextAdapter& factors, Notes& notes) {
  if (factors.is_padded) {
    notes.say(fmt::format(
        "MaxText has one rank for all kernels, so smaller factors are padded to {} with zeros, "
        "which training leaves as they are.",
        factors.rank));
  }
  if (factors.is_rescaled) {
    notes.say(
        "MaxText has one alpha for all kernels, so the other scales are multiplied into lora_b. "
        "The model is the same, but those kernels will learn at another pace than in PEFT.");
  }
}

Output maxtext_adapter(ModelSource source, const ConvertOptions& options, Notes& notes) {
  say_how_to_merge(source, options, "MaxText", notes);
  if (!source.adapter && !source.lineage.base.empty() && options.request.name().empty()) {
    source = with_peft_adapter(open_step(source.lineage.base, std::nullopt, notes),
                               std::move(source.tree), source.request, notes);
  }
  const bool is_base_loadable = source.tree.checkpoint.format == Format::kOrbax;
  const Adapter adapter = take_adapter(source, notes);
  const Identity base = base_in_maxtext(std::move(source), options, notes);
  const Model& model = base.model;
  require_only_factors(adapter, model);
  MaxTextAdapter factors = plan_maxtext_adapter(adapter.updates(model), model, options.dtype);
  note_one_rank_and_alpha(factors, notes);

  Output output{std::move(factors.plan)};
  describe_source(base, options, output);
  output.source_text = "PEFT adapter";
  output.target_text = fmt::format("MaxText, LoRA factors of rank {}", factors.rank);
  choose_tiles(output.plan, Tiling::kOutputOrder);
  OrbaxOptions orbax{{{kWeightsItem}}, options.compress, model.form.scanned};
  for (OutputTensor& tensor : output.plan.outputs) {
    tensor.name += ".value";
    orbax.chunks.push_back(tensor.tile);
  }
  // MaxText holds its own settings to these.
  const Json lora = {{"lora_rank", factors.rank},
                     {"lora_alpha", factors.alpha},
                     {"lora_module_path", factors.module_path}};
  orbax.kept_metadata = Json{{"custom_metadata", {{"lora", lora}}}}.dump();
  const Path tree = write_as_step(options, orbax, output);

  Overrides words = {{"lora.enable_lora", "true"},
                     {"lora.lora_rank", format_setting(factors.rank)},
                     {"lora.lora_alpha", format_setting(factors.alpha)},
                     {"lora.lora_module_path", factors.module_path},
                     {"lora.lora_restore_path", options.destination / "0" / kWeightsItem}};
  if (is_base_loadable) {
    words["load_parameters_path"] = base.tree.checkpoint.path;
  } else {
    notes.say(
        "MaxText needs the base too. Import it with `tensorferry convert` and the same settings, "
        "and add its load_parameters_path.");
  }
  output.maxtext_arguments = load_arguments(model, base.is_identified, {}, words);
  if (!base.is_identified) return output;
  FileSet files = files_to_carry(base, options);
  if (base.config) files[kHfConfigFile] = base.files / kHfConfigFile;
  const Record record{
      differences_from_preset(model.settings), {}, base.assumed, is_trained(base.lineage)};
  output.destination.write_companions = [tree, record, files](const Path& root) {
    write_record(root / tree, record, files);
  };
  return output;
}

}  // namespace

bool stays_peft_adapter(const ModelSource& source, const ConvertOptions& options) {
  if (!has_peft_adapter(source)) return false;
  if (!adapter_path(options.request).empty()) return options.target == Target::kPeft;
  return !source.adapter || options.target != Target::kHf;
}

Output adapter_output(ModelSource source, const ConvertOptions& options, Notes& notes) {
  if (options.train_state || options.average || options.devices ||
      options.tree != TreeKind::kLinen) {
    fail(
        "--train-state, --average, --devices and --tree do not apply to a PEFT adapter. Leave them "
        "out, or merge it with `convert BASE DST lora.lora_restore_path=ADAPTER`.");
  }
  if (options.target.value_or(Target::kMaxText) == Target::kMaxText)
    return maxtext_adapter(std::move(source), options, notes);
  return copy_of_peft(std::move(source), options, notes);
}

}  // namespace tensorferry
