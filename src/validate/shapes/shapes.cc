#include <algorithm>
#include <set>

#include "base/error.h"
#include "formats/quantized/block_scales.h"
#include "model/blocks/fp8_scales.h"
#include "model/family.h"
#include "model/precision.h"
#include "model_files/tokenizer_size.h"
#include "validate/checks.h"
#include "validate/shapes/causes.h"
#include "weight_tree/heads.h"
#include "weight_tree/quantization.h"

namespace tensorferry {
namespace {

class ShapesCheck {
 public:
  explicit ShapesCheck(const Subject& subject)
      : subject_(subject), tree_(subject.tree()), weights_(weights_of(subject.known.model)) {
    result_.findings = subject.causes;
    for (const Weight& weight : weights_) {
      if (weight.is_copy) continue;
      const auto [entry, is_new] =
          owners_.emplace(weight.location(tree_.side).name, Owner{weight.role.row(), weight.layer});
      if (!is_new && entry->second.layer != weight.layer) entry->second.layer = -1;
    }
  }

  bool is_hf_folder() const { return tree_.side == Side::kHf && !tree_.is_tunix; }

  void check_tensors() {
    if (const auto problem = quantization_problem(tree_); problem) {
      result_.error("quantisation", problem->tensor + " " + problem->text, problem->fix).tensor =
          problem->tensor;
    }
    const Blueprint expected = expected_in(tree_, weights_);
    Mismatches found = mismatches_of(tree_, subject_.known.model);
    if (is_hf_folder()) explain_other_head(found);
    const std::string fix = is_hf_folder()
                                ? "Download or convert the model again."
                                : "Convert again, or check the model's name and settings.";
    for (const std::string& name : found.missing) {
      if (!expected.contains(name)) {
        result_.error("missing-tensor", name + " are missing", fix);
        continue;
      }
      add("missing-tensor", name,
          fmt::format("is missing; expected {}", format_shape(expected.at(name))), fix)
          .facts = {{"expected", expected.at(name)}};
    }
    for (const std::string& name : found.extra) {
      const Shape& shape = tree_.find(name)->shape;
      add("extra-tensor", name, fmt::format("{} is not part of this model", format_shape(shape)),
          contains(name, "lora_")
              ? "Set lora.enable_lora=true and lora.lora_rank, or merge the factors."
              : fix)
          .facts = {{"actual", shape}};
    }
    for (const std::string& name : found.misshapen) {
      const Shape& shape = tree_.find(name)->shape;
      add("wrong-shape", name,
          fmt::format("is {}; expected {}", format_shape(shape), format_shape(expected.at(name))),
          fix)
          .facts = {{"expected", expected.at(name)}, {"actual", shape}};
    }
    const bool guessed = subject_.basis == Basis::kShapes;
    result_.summary = fmt::format("{} against {}", count_of(tree_.tensors.size(), "tensor"),
                                  guessed                              ? "the closest family"
                                  : subject_.basis == Basis::kBorrowed ? "the reference's sizes"
                                                                       : subject_.expected_name);
    result_.facts = {{"tensors", std::ssize(tree_.tensors)}};
    if (guessed) {
      result_.warning("model-not-named",
                      fmt::format("no model is named, so the tensors were checked only against "
                                  "each other, as a {} model's",
                                  subject_.architecture().family->title),
                      "Pass --model and the run's key=value settings.");
    }
    if (lacks_state(tree_, weights_)) {
      result_.warning(
          "missing-state", kLacksState,
          "MaxText will start those from zero. To keep them, save its other variables too.");
    }
    check_fp8_kernels();
    warn_of_unchecked_parts();
  }

  void warn_of_unchecked_parts() {
    const auto warn = [&](const char* part, size_t tensors, const char* fix) {
      if (tensors == 0) return;
      result_.warning(
          "not-checked",
          fmt::format("the {}'s {} were not checked", part, count_of(tensors, "tensor")), fix);
    };
    const Architecture& a = subject_.architecture();
    const size_t audio = tree_.hf_only_names(HfOnly::kAudio).size();
    if (a.mtp_layers == 0)
      warn("MTP module", tree_.hf_only.size() - audio, "transformers ignores them too.");
    warn("audio tower", audio, "MaxText has no such tower, so an import leaves it out.");
    if (a.vision || subject_.known.model.settings.flag("use_multimodal")) return;
    warn("vision tower", tree_.vision.size(),
         tree_.side == Side::kHf
             ? "MaxText has no such tower, so an import leaves it out."
             : "Pass use_multimodal=true, with the name of a model that has one.");
  }

  void check_dtypes(std::optional<DType> stated) {
    std::map<DType, int> votes;
    for (const auto& [name, tensor] : tree_.tensors)
      votes[tensor.dtype] +=
          is_float(tensor.dtype) && !is_fp8_kernel(tensor) && !contains(name, "mhc_") ? 1 : 0;
    if (votes.empty()) return;
    const DType usual =
        std::max_element(votes.begin(), votes.end(), [](const auto& a, const auto& b) {
          return a.second < b.second;
        })->first;
    result_.facts["dtype"] = std::string(name_of(usual));
    if (stated && *stated != usual) {
      result_.error("wrong-dtype",
                    fmt::format("weight_dtype is {}, but the checkpoint fits weight_dtype={}",
                                name_of(*stated), name_of(usual)),
                    fmt::format("Set weight_dtype={}, or convert with --dtype {}.", name_of(usual),
                                name_of(*stated)));
    }
    if (is_hf_folder() && !has_quantized_weights(tree_)) check_config_dtype(usual);
    if (!is_plain_float(usual)) {
      result_.error("wrong-dtype",
                    fmt::format("the weights are {}, so they are quantised", name_of(usual)),
                    "Use the unquantised checkpoint.");
      return;
    }
    for (const auto& [name, tensor] : tree_.vision) {
      if (!is_float(tensor.dtype))
        add("wrong-dtype", name, fmt::format("is {}; expected floats", name_of(tensor.dtype)),
            "Convert again.");
    }
    // Dequantised weights have no type of their own for the rest to agree with.
    const bool is_quantized = has_quantized_weights(tree_);
    for (const auto& [name, tensor] : tree_.tensors) {
      const bool is_weight_type = is_plain_float(tensor.dtype);
      if (is_weight_type ? tensor.dtype == usual : name.ends_with("tid2eid")) continue;
      if (is_weight_type && is_quantized) continue;
      // These are often kept wider on purpose. MaxText versions differ on the shared expert's gate.
      const bool wider = is_weight_type && size_of(tensor.dtype) > size_of(usual);
      if (wider && (contains(name, "norm") || contains(name, "bias") || keeps_precision(name) ||
                    contains(name, "shared_expert_gate") || name.ends_with("mlp.gate.weight") ||
                    name.ends_with("sinks") || contains(name, "hc_") || contains(name, "_hc.") ||
                    contains(name, "weights_proj")))
        continue;
      Finding& finding =
          add("wrong-dtype", name,
              fmt::format("is {}; expected {}", name_of(tensor.dtype), name_of(usual)),
              "Convert again from the original, with one --dtype.");
      if (wider && !stated) finding.severity = Severity::kWarning;
    }
  }

  void check_chunks() {
    for (const auto* part : {&tree_.tensors, &tree_.vision}) {
      for (const auto& [name, tensor] : *part) {
        Notes notes;
        try {
          tensor.storage->require_present(notes);
        } catch (const DamageError& error) {
          add("absent-chunk", name, "", "Copy the checkpoint again, or use an earlier step.")
              .message = error.problem();
        }
        for (const Note& note : notes.take()) {
          Finding& finding =
              add("absent-chunk", name, "", "The values check says whether zeros belong there.");
          finding.severity = Severity::kWarning;
          finding.message = note.text;
        }
      }
    }
  }

  void check_vocabulary(int64_t tokens, const std::string& source, bool is_exact) {
    const int64_t rows = subject_.known.model.form.vocab_rows;
    result_.summary += "; vocabulary against " + source;
    const bool as_preset = find_preset(subject_.known.model.name()).cuts_vocabulary(rows, tokens);
    if (rows < tokens) {
      result_
          .error(
              "vocab-size",
              fmt::format("the embedding has {} rows, but {} has {} tokens", rows, source, tokens),
              fmt::format(
                  "Convert again with vocab_size={} or more, or use this model's own tokenizer.",
                  tokens))
          .severity = as_preset ? Severity::kWarning : Severity::kError;
    } else if (is_exact && is_hf_folder() && rows > tokens) {
      result_.error(
          "vocab-padding",
          fmt::format("the embedding has {} rows, but {} has only {} tokens", rows, source, tokens),
          fmt::format("Export again with vocab_size={}, since padding can be sampled.", tokens));
    } else if (!is_exact && rows > tokens + tokens / 10 + 512) {
      result_.warning(
          "vocab-size",
          fmt::format("the embedding has {} rows, but {} has only {} tokens", rows, source, tokens),
          "Check that tokenizer_path is this model's tokenizer.");
    }
  }

  void check_tokenizer() {
    const std::string path = subject_.run.text("tokenizer_path");
    if (path.empty()) return check_own_tokenizer();
    if (const auto size = tokenizer_size(Path(path)); size && size->with_added_tokens > 0)
      return check_vocabulary(size->with_added_tokens, "the tokenizer", false);
    if (is_file(Path(path) / kHfConfigFile)) {
      const HfConfig config = HfConfig::read(Path(path) / kHfConfigFile);
      return check_vocabulary(
          config.child("text_config").positive("vocab_size", config.positive("vocab_size", 1)),
          "the tokenizer's config.json", false);
    }
    if (is_present(path) || path.starts_with('/') || path.starts_with('.')) {
      fail(
          "tokenizer_path={} holds no tokenizer. Give the folder with tokenizer.json, or the file.",
          path);
    }
    result_.summary += "; tokenizer not checked, as it is not local";
    check_own_tokenizer();
  }

  CheckResult take() { return std::move(result_); }

 private:
  struct Owner {
    std::string role;
    int64_t layer = -1;
  };

  // MaxText's weight_dtype is that of the other tensors.
  bool is_fp8_kernel(const Tensor& tensor) const {
    return tree_.side == Side::kMaxText && as_quantized(tensor) != nullptr;
  }

  // MaxText dequantises a kernel that it does not expect in FP8, but quantises none.
  void check_fp8_kernels() {
    const Model& model = subject_.known.model;
    if (tree_.side != Side::kMaxText || !stores_fp8(model)) return;
    std::set<std::string> seen;
    for (const Weight& weight : weights_) {
      const std::string& name = weight.maxtext.name;
      const Tensor* tensor = tree_.find(name);
      if (tensor == nullptr || !tensor->storage || tensor->shape != weight.maxtext.shape ||
          !is_plain_float(tensor->dtype) || !seen.insert(name).second)
        continue;
      const std::optional<Shape> expected = fp8_scales_shape(model.settings, weight, tensor->shape);
      if (!expected) continue;
      const QuantizedStorage* stored = as_quantized(*tensor);
      if (stored == nullptr) {
        add("wrong-dtype", name,
            fmt::format("is {}, but these settings make it FP8", name_of(tensor->dtype)),
            "Load it with weight_dtype=bfloat16 fp8_moe=false, or convert with --quantize.");
      } else if (const Shape actual = stored->scales().tensor.shape; actual != *expected) {
        add("wrong-shape", name,
            fmt::format("has scales of {}; expected {}", format_shape(actual),
                        format_shape(*expected)),
            "Set weight_block_size and fp8_moe as they were when it was saved.")
            .facts = {{"expected", *expected}, {"actual", actual}};
      }
    }
  }

  Finding& add(const std::string& code, const std::string& name, const std::string& what,
               const std::string& fix) {
    Finding& finding =
        result_.error(code, fmt::format("{} {}", tree_.stored_name(name), what), fix);
    finding.tensor = tree_.stored_name(name);
    if (const auto owner = owners_.find(for_any_expert(name)); owner != owners_.end()) {
      finding.role = owner->second.role;
      finding.layer = owner->second.layer;
    }
    return finding;
  }

  // Reports the tensors that another head explains, and takes them out of `found`.
  void explain_other_head(Mismatches& found) {
    const std::optional<OtherHead> head = other_head(tree_, *subject_.known.config, found);
    if (!head) return;
    for (const std::string& name : head->tensors) {
      const bool is_missing = std::erase(found.missing, name) > 0;
      std::erase(found.extra, name);
      add(is_missing ? "missing-tensor" : "extra-tensor", name,
          fmt::format("is {}: this is {}", is_missing ? "missing" : "extra", head->text),
          head->fix);
    }
  }

  // The one beside the weights, or in their record.
  void check_own_tokenizer() {
    if (!is_folder(subject_.known.files)) return;
    std::optional<TokenizerSize> size;
    try {
      size = tokenizer_size(companion_files(subject_.known.files));
    } catch (const InputError& error) {
      result_.warning("not-checked",
                      fmt::format("the tokenizer's size was not checked: {}", error.what()),
                      "Copy or download the tokenizer again.");
    }
    if (!size) return;
    result_.summary += "; vocabulary against its own tokenizer";
    const int64_t rows = subject_.known.model.form.vocab_rows;
    const int64_t tokens = size->with_added_tokens;
    if (tokens <= rows) return;
    Finding& finding = result_.error("vocab-size", larger_tokenizer_text(tokens, rows),
                                     larger_tokenizer_fix(tokens));
    // Published models, such as Gemma 3 1B, list special tokens that their text never has.
    if (size->vocabulary <= rows) finding.severity = Severity::kWarning;
  }

  void check_config_dtype(DType usual) {
    const HfConfig& config = *subject_.known.config;
    const std::string said = config.text("dtype", config.text("torch_dtype"));
    if (said.empty() || said == name_of(usual)) return;
    result_.warning(
        "wrong-dtype",
        fmt::format("config.json says {}, but the weights are {}, so transformers will cast them",
                    said, name_of(usual)),
        fmt::format("Set dtype to {} in config.json.", name_of(usual)));
  }

  const Subject& subject_;
  const WeightTree& tree_;
  std::vector<Weight> weights_;
  std::map<std::string, Owner> owners_;
  CheckResult result_;
};

}  // namespace

CheckResult check_shapes(const Subject& subject, const Subject* reference,
                         std::optional<DType> stated_dtype) {
  ShapesCheck check(subject);
  check.check_tensors();
  check.check_dtypes(stated_dtype);
  check.check_chunks();
  // A MaxText reference with no record does not know which of its rows are padding.
  if (reference != nullptr && reference->known.config) {
    check.check_vocabulary(reference->architecture().vocab, "the reference", true);
  }
  check.check_tokenizer();
  return check.take();
}

}  // namespace tensorferry
