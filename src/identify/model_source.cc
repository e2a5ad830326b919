#include "identify/model_source.h"

#include "base/error.h"
#include "formats/orbax/steps.h"
#include "formats/safetensors/reader.h"
#include "identify/identify.h"
#include "identify/peft_source.h"
#include "lora/peft.h"
#include "lora/peft_adapter.h"
#include "storage/location.h"
#include "weight_tree/mtp_tensors.h"

namespace tensorferry {
namespace {

WeightTree open_beside(const Path& path, const WeightTree& base, Notes& notes) {
  if (base.side == Side::kHf && !base.is_tunix) {
    fail(
        "lora.lora_restore_path needs a MaxText base, and {0} is a Hugging Face model. Give the "
        "adapter as the source, with --base {0}.",
        base.checkpoint.path.string());
  }
  WeightTree tree = open_step(path, std::nullopt, notes);
  if (!has_lora_factors(tree)) {
    fail("{} holds no LoRA factors of MaxText's (kernel_lora_a). Check lora.lora_restore_path.",
         path.string());
  }
  if (has_lora_factors(base) && base.checkpoint.path != tree.checkpoint.path) {
    fail(
        "{} has LoRA factors of its own. Leave lora.lora_restore_path out, or give the plain base.",
        base.checkpoint.path.string());
  }
  if (!has_only_lora_factors(tree)) {
    notes.say(fmt::format("taking only the LoRA factors from {}.", path.string()));
  }
  return tree;
}

WeightTree open_base(const Path& path, Notes& notes) {
  WeightTree base = open_step(path, std::nullopt, notes);
  if (has_lora_factors(base) || is_peft_adapter(base.checkpoint))
    fail("the base {} has LoRA factors of its own. Give the plain model as --base.", path.string());
  return base;
}

// The settings that decide how an import arranges and scales the weights.
std::string import_arguments(const Settings& settings) {
  Overrides needed;
  for (const char* key : {"rope_type", "rope_interleave", "normalize_embedding_logits"})
    needed[key] = settings.spelling(key);
  return fmt::format("--model {} {}", settings.text("model_name"), format_overrides(needed));
}

// An adapter that was converted from PEFT's has no run, but a record of the model that it is for.
std::optional<Record> record_of_adapter(const ModelSource& source) {
  const Checkpoint& adapter = source.adapter->checkpoint;
  if (source.lineage.run || adapter.format != Format::kOrbax) return std::nullopt;
  return read_record(adapter.path);
}

// A MaxText base is read under the run's settings, so it must have been written for them.
void require_base_written_for_run(const ModelSource& source, Notes& notes) {
  const Lineage& lineage = source.lineage;
  const std::string base = source.tree.checkpoint.path;
  const std::optional<Record> record = record_of_adapter(source);
  if ((!lineage.run && !record) || (!lineage.base_run && !lineage.original)) return;
  if (lineage.run && lineage.run->text("load_parameters_path") == base) return;
  const Model trained =
      model_from_settings(settings_of(record ? record->settings : model_settings_of(*lineage.run)));
  const Model written = model_from_settings(settings_of(
      lineage.base_run ? model_settings_of(*lineage.base_run) : lineage.original->record.settings));
  const std::string remedy =
      fmt::format("import the original again with {}", import_arguments(trained.settings));
  if (trained.form.rope_pairs != written.form.rope_pairs) {
    fail(
        "the queries and keys of {} are in another RoPE order than the adapter's run had. For a "
        "base, {}.",
        base, remedy);
  }
  if (trained.form.scales_logits != written.form.scales_logits) {
    notes.warn(
        fmt::format("{} was written for normalize_embedding_logits={}, unlike the adapter's run. "
                    "Unless the run "
                    "started from this very checkpoint, {}.",
                    base, written.form.scales_logits, remedy));
  }
}

// Factors are laid out for MaxText's model, which a Hugging Face base does not describe.
Model model_for_hf_base(const ModelSource& source, Notes& notes) {
  Lineage lineage = source.lineage;
  if (const std::optional<Record> record = record_of_adapter(source))
    lineage.original = {Origin::kRecord, *record, record->config()};
  Model trained =
      identify({*source.adapter, without_lora(source.request), lineage}, Purpose::kRun, notes)
          .model;
  const Model imported =
      model_from_settings(settings_of(source.lineage.original.value().record.settings));
  Architecture as_imported = imported.architecture;
  as_imported.vocab = trained.architecture.vocab;
  Strings changed;
  for (const Difference& difference : differences(trained.architecture, as_imported))
    changed.emplace_back(difference.label());
  if (trained.form.scales_logits != imported.form.scales_logits)
    changed.emplace_back("normalize_embedding_logits");
  if (!changed.empty()) {
    fail(
        "the adapter was trained on a model that differs from {} in {}. Import that model with "
        "`tensorferry convert` and {}, and give the result as --base.",
        source.tree.checkpoint.path.string(), join(changed, ", "),
        import_arguments(trained.settings));
  }
  return trained;
}

}  // namespace

WeightTree open_step(const Path& path, std::optional<int64_t> step, Notes& notes) {
  return open_weights(path_of_step(path, step), notes);
}

ModelSource source_of(WeightTree tree, ModelRequest request, JoinBase join, Notes& notes) {
  refuse_other_adapters(request);
  if (is_peft_adapter(tree.checkpoint))
    return source_of_peft(std::move(tree), std::move(request), join, notes);
  if (const std::string path = adapter_path(request); names_peft_adapter(path)) {
    return with_peft_adapter(std::move(tree), open_step(user_path(path), std::nullopt, notes),
                             request, notes);
  }
  ModelSource source{std::move(tree), std::move(request)};
  const ModelRequest& said = source.request;
  if (const std::string path = adapter_path(said); !path.empty())
    source.adapter = open_beside(user_path(path), source.tree, notes);
  if (source.tree.side == Side::kHf && !source.tree.is_tunix) return source;

  source.lineage = lineage_of_run(source.adapter ? *source.adapter : source.tree, said, notes);
  const bool is_adapter = has_only_lora_factors(source.tree);
  const bool is_given = said.has_base();
  Path base = source.adapter && !is_adapter && !is_given
                  ? source.tree.checkpoint.path
                  : base_of(source.lineage, source.tree, said, notes);
  if (is_adapter && !base.empty() &&
      (join == JoinBase::kIfFound || (join == JoinBase::kIfGiven && is_given))) {
    source.adapter = std::exchange(source.tree, open_base(base, notes));
    base = source.tree.checkpoint.path;
  }
  add_ancestors(source.lineage, source.tree, base, said, notes);
  // So that no output replaces it.
  if (source.adapter) source.tree.checkpoint.files.push_back(source.adapter->checkpoint.path);
  return source;
}

ModelSource open_source(const Path& path, const ModelRequest& request, JoinBase join,
                        Notes& notes) {
  return source_of(open_step(path, request.step, notes), request, join, notes);
}

void leave_out_unwanted_parts(WeightTree& tree, const ModelRequest& request, Notes& notes) {
  if (request.turns_off("use_multimodal") && !tree.vision.empty()) {
    notes.warn(fmt::format("leaving out the vision tower's {}.",
                           count_of(std::exchange(tree.vision, {}).size(), "tensor")));
  }
  if (!request.turns_off("mtp_num_layers")) return;
  if (const size_t count = remove_mtp_layers(tree); count > 0)
    notes.warn(fmt::format("leaving out the MTP layers ({}).", count_of(count, "tensor")));
}

Adapter take_adapter(ModelSource& source, Notes& notes) {
  WeightTree& tree = source.tree;
  if (has_peft_adapter(source))
    return read_peft_adapter(source.adapter ? *source.adapter : tree, source.request, notes);
  const Overrides saved = source.lineage.run ? source.lineage.run->values : Overrides{};
  if (!source.adapter && tree.side == Side::kHf && !tree.is_tunix) {
    if (is_file(tree.checkpoint.folder() / kPeftConfigFile)) {
      notes.warn(fmt::format(
          "the PEFT adapter in {} is not applied. To merge it, pass "
          "lora.lora_restore_path={}.",
          tree.checkpoint.folder().string(), (tree.checkpoint.folder() / kAdapterFile).string()));
    }
    return {tree.checkpoint.path};
  }
  if (!source.adapter) return read_adapter(tree, source.request, saved, notes);
  take_factors(tree);
  // Tunix has only one layout, so its factors fit a base of any.
  if (source.adapter->is_tunix) return read_adapter(*source.adapter, source.request, saved, notes);
  if (tree.is_tunix) {
    fail(
        "{} is a MaxText adapter, and {} is one of Tunix's own models. Convert that with --to "
        "maxtext, and give the result as the base.",
        source.adapter->checkpoint.path.string(), tree.checkpoint.path.string());
  }
  if (tree.side == Side::kMaxText) require_base_written_for_run(source, notes);
  const std::optional<Model> model =
      tree.side == Side::kHf ? std::optional(model_for_hf_base(source, notes)) : std::nullopt;
  Adapter adapter = read_adapter(*source.adapter, source.request, saved, notes);
  adapter.model = model;
  return adapter;
}

Adapter take_adapter_to_merge(ModelSource& source, Notes& notes) {
  const std::string path = source.tree.checkpoint.path;
  if (is_peft_adapter(source.tree.checkpoint))
    fail("{} is a PEFT adapter, and no model. Give the model that it adapts as --base.", path);
  if (has_only_lora_factors(source.tree)) {
    fail(
        "{} holds only LoRA factors. To merge them, give the model that they adapt as --base. To "
        "export them alone, run `tensorferry convert` with --to peft.",
        path);
  }
  Adapter adapter = take_adapter(source, notes);
  const ModelRequest& request = source.request;
  const bool is_enabled =
      Settings().with(request.file).with(request.overrides).flag("lora.enable_lora");
  if (adapter.empty() && is_enabled && source.tree.side == Side::kMaxText) {
    fail(
        "lora.enable_lora is true, but {} has no LoRA factors. Name them with "
        "lora.lora_restore_path, or pass lora.enable_lora=false for the base alone.",
        path);
  }
  source.request = without_lora(request);
  return adapter;
}

}  // namespace tensorferry
