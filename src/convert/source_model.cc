#include "convert/source_model.h"

#include "base/error.h"
#include "models/family.h"

namespace tensorferry {
namespace {

void check_vision(const WeightTree& tree, const ModelRequest& request, Notes& notes) {
  const bool stated = request.overrides.contains("use_multimodal");
  if (stated && Settings().with(request.overrides).flag("use_multimodal")) {
    fail(
        "use_multimodal=true is not supported. Pass use_multimodal=false to convert the text "
        "model.");
  }
  if (tree.vision.empty()) return;
  if (!stated) {
    fail(
        "{} has a vision tower ({}), which is not supported. Pass use_multimodal=false to convert "
        "the text model alone.",
        tree.checkpoint.path.string(), tree.vision.begin()->second.name);
  }
  notes.warn(
      fmt::format("leaving out the vision tower's {}.", count_of(tree.vision.size(), "tensor")));
}

void require_convertible(const Model& model) {
  const Family& family = *model.architecture.family;
  if (!family.converts()) {
    fail(
        "{} checkpoints can be validated and compared, but not converted. `tensorferry models` "
        "lists what can.",
        family.names().title);
  }
  for (const Weight& weight : weights_of(model)) {
    if (weight.hf.name.empty() && !weight.maxtext.name.starts_with("vision")) {
      fail("{} has no counterpart in Hugging Face's {}, so this model cannot be converted.",
           weight.maxtext.name, family.names().title);
    }
  }
}

}  // namespace

KnownModel checked_source(WeightTree tree, const ConvertOptions& options, Certainty certainty,
                          Notes& notes) {
  KnownModel known = tree.side == Side::kHf
                         ? identify_hf(std::move(tree))
                         : identify_maxtext(std::move(tree), options.request, certainty, notes);
  require_convertible(known.model);
  check_vision(known.tree, options.request, notes);
  if (known.tree.side == Side::kHf && !known.model.architecture.unsupported.empty()) {
    fail("{} has {}, which MaxText's {} lacks. This model cannot be converted.",
         known.config->origin(), join(known.model.architecture.unsupported, " and "),
         known.model.architecture.family->names().title);
  }
  require_exact_tensors(known);
  if (!is_tied_copy_equal(known)) {
    fail(
        "{} says that the head is tied, but {} differs from the embedding. Set tie_word_embeddings "
        "to false to keep it, or remove the tensor.",
        known.config->origin(), known.tied_head_copy->name);
  }
  const Checkpoint& checkpoint = known.tree.checkpoint;
  if (known.tree.side == Side::kMaxText && known.model.form.fused_qkv && known.files.empty()) {
    notes.warn(
        "reading qkv_proj as saved without tensor parallelism, which would reorder its heads.");
  }
  Strings left_out = checkpoint.filtered_out;
  std::erase(left_out, "step");
  if (!left_out.empty()) {
    notes.say(
        fmt::format("leaving out {} of {}.", count_of(left_out.size(), "tensor"),
                    known.tree.side == Side::kHf ? "rotary buffers" : "optimizer and RNG state"));
  }
  return known;
}

FileSet files_to_carry(const KnownModel& known, const ConvertOptions& options) {
  FileSet own = is_folder(known.files) ? companion_files(known.files) : FileSet{};
  if (options.tokenizer.empty()) return own;
  FileSet files = is_folder(options.tokenizer) ? companion_files(options.tokenizer) : FileSet{};
  if (files.size() == files.count(kGenerationFile)) {
    fail("{} is not a folder with tokenizer files. Give the one that holds tokenizer.json.",
         options.tokenizer.string());
  }
  // Files of two tokenizers must not mix.
  files.insert(own.extract(kGenerationFile));
  return files;
}

void describe_source(const KnownModel& known, const ConvertOptions& options, Output& output) {
  const WeightTree& tree = known.tree;
  const std::string& family = known.model.architecture.family->names().title;
  if (tree.side == Side::kHf) {
    output.source_text = fmt::format("Hugging Face, {}", family);
  } else {
    output.source_text =
        fmt::format("MaxText, {}, {}, {}", known.is_identified ? known.model.name() : family,
                    tree.layout, known.model.form.scanned ? "scanned" : "unscanned");
  }
  output.source_paths = tree.checkpoint.files;
  output.source_paths.push_back(tree.checkpoint.path);
  if (known.config) output.source_paths.push_back(known.files / kHfConfigFile);
  for (const auto& [name, path] : files_to_carry(known, options))
    output.source_paths.push_back(path);
}

}  // namespace tensorferry
