#include "convert/source_model.h"

#include "base/error.h"
#include "identify/choose_settings.h"
#include "identify/observe.h"
#include "identify/peft_source.h"
#include "identify/version_evidence.h"
#include "lora/merge.h"
#include "model/blocks/mtp.h"
#include "model/family.h"

namespace tensorferry {
namespace {

void leave_out(const Strings& names, const char* part, Notes& notes) {
  if (names.empty()) return;
  notes.warn(
      fmt::format("leaving out {}, which MaxText cannot take from this model ({}, such as {}).",
                  part, count_of(names.size(), "tensor"), names[0]));
}

// A published model must import with no flags, so these are left out and not refused.
void leave_out_what_maxtext_lacks(KnownModel& known, const ModelRequest& request, Notes& notes) {
  WeightTree& tree = known.tree;
  const Architecture& a = known.model.architecture;
  leave_out(tree.hf_only_names(HfOnly::kMtpModule), "the MTP layers", notes);
  leave_out(tree.hf_only_names(HfOnly::kAudio), "the audio tower", notes);
  const bool is_published_with_tower =
      tree.side == Side::kHf && !a.family->hf.multimodal_model_type.empty();
  if (is_published_with_tower && !a.vision && !request.overrides.contains("use_multimodal")) {
    Strings names;
    for (const auto& [name, tensor] : std::exchange(tree.vision, {})) names.push_back(tensor.name);
    leave_out(names, "the vision tower", notes);
  }
  if (tree.unused.empty()) return;
  notes.say(
      fmt::format("leaving out {} that the model never uses, since their layers share the keys and "
                  "values of earlier ones.",
                  count_of(tree.unused.size(), "tensor")));
}

void require_parts_convertible(const KnownModel& known, const ModelRequest& request, Side target,
                               Notes& notes) {
  const WeightTree& tree = known.tree;
  const Architecture& a = known.model.architecture;
  const std::string path = tree.checkpoint.path;
  if (tree.vision.empty() && request.overrides.contains("use_multimodal") &&
      !request.turns_off("use_multimodal")) {
    fail("use_multimodal=true, but {} has no vision tower. Leave the setting out.", path);
  }
  Strings parts;
  Strings settings;
  if (!tree.vision.empty() && !a.vision) {
    parts.push_back(fmt::format("a vision tower ({})", tree.vision.begin()->second.name));
    settings.emplace_back("use_multimodal=false");
  }
  const Strings copies = tree.hf_only_names(HfOnly::kMtpCopy);
  if (!a.family->hf.has_mtp_layers &&
      (!copies.empty() || (a.mtp_layers > 0 && target == Side::kHf))) {
    parts.push_back(fmt::format("MTP layers ({})", copies.empty() ? "mtp_block" : copies[0]));
    settings.emplace_back("mtp_num_layers=0");
  }
  if (!parts.empty()) {
    fail("{} has {}, which cannot be converted for {}. Pass {} to convert the rest.", path,
         join(parts, " and "), a.family->title, join(settings, " "));
  }
  if (!copies.empty() && target == Side::kMaxText) {
    notes.say(
        "MaxText shares the embedding and the head with the MTP layers, so "
        "their copies are not stored.");
  }
}

void settle_version(Identity& known, std::optional<MaxTextVersion> flag) {
  const std::string doubt = version_doubt(known.tree, known.model);
  // The run that saved it has told already.
  if (doubt.empty() || known.lineage.run) return;
  const std::optional<VersionEvidence> stated = stated_version(flag);
  if (!stated) fail("{}. Say which saved it, with --maxtext-version.", doubt);
  lay_out_for(stated->version, known.model);
}

void require_convertible(const Model& model, Side target) {
  const Family& family = *model.architecture.family;
  if (!family.converts()) {
    fail(
        "converting {} is unsupported; its checkpoints can be validated and compared. `tensorferry "
        "models` lists what can be converted.",
        family.title);
  }
  for (const Weight& weight : weights_of(model)) {
    const bool is_mtp = weight.maxtext.name.starts_with("mtp");
    if (weight.hf.name.empty() && weight.needs_hf_tensor() && target == Side::kHf && !is_mtp) {
      fail("{} has no counterpart in Hugging Face's {}, so this model cannot be converted.",
           weight.maxtext.name, family.title);
    }
  }
}

}  // namespace

Identity checked_source(ModelSource source, const ConvertOptions& options, Side target,
                        Notes& notes) {
  const Adapter adapter = take_adapter_to_merge(source, notes);
  leave_out_unwanted_parts(source.tree, options.request, notes);
  Identity known =
      identify(std::move(source), target == Side::kHf ? Purpose::kExport : Purpose::kRescan, notes);
  require_convertible(known.model, target);
  settle_version(known, options.maxtext_version);
  leave_out_what_maxtext_lacks(known, options.request, notes);
  require_parts_convertible(known, options.request, target, notes);
  if (known.tree.side == Side::kHf && !known.model.architecture.unsupported.empty()) {
    fail("{} has {}, which MaxText's {} lacks. This model cannot be converted.",
         known.config->origin(), join(known.model.architecture.unsupported, " and "),
         known.model.architecture.family->title);
  }
  require_exact_tensors(known);
  if (lacks_state(known.tree, weights_of(known.model)))
    fail("{}: {}. Convert one that was saved with its other variables.",
         known.tree.checkpoint.path.string(), kLacksState);
  if (!is_tied_copy_equal(known)) {
    fail(
        "{} says that the head is tied, but {} differs from the embedding. Set tie_word_embeddings "
        "to false to keep it, or remove the tensor.",
        known.config->origin(), known.tied_head_copy->name);
  }
  const Architecture& merged = known.model.architecture;
  const std::pair ends(merged.vocab, merged.tied);
  merge_adapter(known, adapter, notes);
  if (known.config && ends != std::pair(merged.vocab, merged.tied))
    known.differs_from_config = true;
  const Checkpoint& checkpoint = known.tree.checkpoint;
  if (known.tree.side == Side::kMaxText && known.model.form.fused_qkv && known.files.empty()) {
    notes.warn(
        "reading qkv_proj as saved without tensor parallelism, which would reorder its heads.");
  }
  if (known.tree.side == Side::kMaxText && target == Side::kHf && !known.config) {
    if (const std::string text = version_disagreement(known.model); !text.empty())
      notes.warn(text + ". If it was trained so, the export's results will differ.");
  }
  if (known.is_identified) warn_of_assumptions(known, notes);
  Strings left_out = checkpoint.filtered_out;
  std::erase(left_out, "step");
  if (!left_out.empty()) {
    notes.say(fmt::format("leaving out {} of {}.", count_of(left_out.size(), "tensor"),
                          known.tree.side == Side::kHf ? "RoPE buffers or activation scales"
                                                       : "optimizer and RNG state"));
  }
  return known;
}

void warn_of_assumptions(const Identity& identity, Notes& notes) {
  if (identity.assumed.empty()) return;
  notes.warn(fmt::format("{}. If it was trained otherwise, the output is wrong. {}",
                         identity.assumption(), kRemedyForAssumption));
}

FileSet files_to_carry(const KnownModel& known, const ConvertOptions& options) {
  if (options.tokenizer.empty()) return files_with_tokenizer(known, tokenizer_folder(known));
  if (!is_folder(options.tokenizer) || !has_tokenizer(companion_files(options.tokenizer))) {
    fail("{} is not a folder with tokenizer files. Give the one that holds tokenizer.json.",
         options.tokenizer.string());
  }
  return files_with_tokenizer(known, options.tokenizer);
}

void describe_source(const KnownModel& known, const ConvertOptions& options, Output& output) {
  const WeightTree& tree = known.tree;
  const std::string& family = known.model.architecture.family->title;
  if (tree.side == Side::kHf) {
    output.source_text = fmt::format("{}, {}", tree.layout, family);
  } else {
    output.source_text =
        fmt::format("MaxText, {}, {}, {}", known.is_identified ? known.model.name() : family,
                    tree.layout, known.model.form.scanned ? "scanned" : "unscanned");
  }
  output.destination.sources = tree.checkpoint.sources();
  if (known.config) output.destination.sources.push_back(known.files / kHfConfigFile);
  for (const auto& [name, path] : files_to_carry(known, options))
    output.destination.sources.push_back(path);
}

}  // namespace tensorferry
