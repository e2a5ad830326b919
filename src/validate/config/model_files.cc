#include "validate/config/model_files.h"

#include <set>

#include "base/encoding.h"
#include "base/json.h"
#include "forward/generate.h"
#include "identify/peft_source.h"
#include "model/hf_model.h"
#include "model/hf_rope.h"
#include "model/unknown_rope_keys.h"
#include "model_files/chat_templates.h"
#include "model_files/remote_code.h"

namespace tensorferry {
namespace {

FileSet files_of(const Subject& side) {
  return files_with_tokenizer(side.known, tokenizer_folder(side.known));
}

// What a file means, as far as the way it was saved can be told from that.
std::string content_of(const std::string& name, const Path& file) {
  if (file.extension() != ".json") return read_file(file);
  std::string text = to_utf8(read_file(file), file.native());
  if (name != kTokenizerConfigFile) return text;
  try {
    Json config = parse_json_object(text, file.string());
    config.erase(kTemplateKey);  // It is compared apart, wherever it lies.
    return format_json(config);
  } catch (const InputError&) {
    return text;
  }
}

// A MaxText checkpoint's config.json is that of its import, which training may have outgrown.
bool describes_rope(const Subject& side) {
  if (side.tree().side == Side::kHf) return true;
  const Rope& now = side.architecture().global_layer().rope;
  return now.type != "yarn" ||
         now.scaling == architecture_from_hf(*side.known.config).global_layer().rope.scaling;
}

class FileComparison {
 public:
  FileComparison(const Subject& subject, const Subject& reference, CheckResult& result)
      : subject_(subject),
        reference_(reference),
        ours_(files_of(subject)),
        theirs_(files_of(reference)),
        result_(result) {}

  Strings run() {
    compare_stop_ids();
    compare_tokenizers();
    if (subject_.known.config && reference_.known.config) {
      compare_context_length();
      compare_unknown_rope_keys();
      compare_rope_spelling();
      compare_auto_map();
    } else {
      uncompared_.emplace_back("context length");
    }
    compare_code();
    return uncompared_;
  }

 private:
  // MaxText reads none of these files. Its record only passes them on to an export.
  Severity loss_severity() const {
    return subject_.tree().side == Side::kHf ? Severity::kError : Severity::kWarning;
  }

  void compare_stop_ids() {
    const std::optional<Tokens> ours = stop_ids_of(subject_.known);
    const std::optional<Tokens> theirs = stop_ids_of(reference_.known);
    if (!ours || !theirs) {
      uncompared_.emplace_back("stop ids");
    } else if (*ours != *theirs) {
      result_.error("stop-ids",
                    fmt::format("the stop ids (eos_token_id) are {}, but {} in the reference",
                                format_tokens(*ours), format_tokens(*theirs)),
                    "Copy generation_config.json from the reference, or export with --tokenizer.");
    }
  }

  void compare_tokenizers() {
    bool compared = compare_templates();
    for (const auto& [name, path] : ours_) {
      if (name == kGenerationFile || is_code(name) || is_template_file(name) ||
          !theirs_.contains(name))
        continue;
      compared = true;
      if (content_of(name, path) == content_of(name, theirs_.at(name))) continue;
      // Saving a tokenizer again rewrites its JSON without changing it.
      result_
          .error("tokenizer-differs", fmt::format("{} differs from the reference's", name),
                 "If it comes from another variant of the model, copy the reference's.")
          .severity = name.ends_with(".json") ? Severity::kWarning : Severity::kError;
    }
    if (!compared) uncompared_.emplace_back("tokenizer and chat template");
  }

  // False if there were none to compare.
  bool compare_templates() {
    if (!has_tokenizer(theirs_) || !is_folder(subject_.known.files)) return false;
    std::set<std::string> reported;
    bool compared = false;
    try {
      for (const TemplateLoader loader : {TemplateLoader::kTokenizer, TemplateLoader::kProcessor}) {
        const ChatTemplates ours = chat_templates(ours_, loader);
        const ChatTemplates theirs = chat_templates(theirs_, loader);
        compared |= !ours.empty() || !theirs.empty();
        for (const ChatTemplates* side : {&theirs, &ours}) {
          for (const auto& [name, unused] : *side) {
            if (!reported.contains(name) && report_template(name, ours, theirs))
              reported.insert(name);
          }
        }
      }
    } catch (const InputError& error) {
      result_.warning("not-checked",
                      fmt::format("the chat template was not compared: {}", error.what()),
                      "Copy or download the tokenizer again.");
    }
    return compared;
  }

  // True if it differs.
  bool report_template(const std::string& name, const ChatTemplates& ours,
                       const ChatTemplates& theirs) {
    const std::string what =
        name == kDefaultTemplate ? "chat template" : fmt::format("chat template '{}'", name);
    if (!theirs.contains(name)) {
      result_.warning(
          "tokenizer-differs",
          fmt::format("{} has a {}, and the reference has none", ours.at(name).file, what),
          "That is expected if the model was trained with it; otherwise remove it.");
      return true;
    }
    const ChatTemplate& expected = theirs.at(name);
    const std::string fix = fmt::format(
        "Copy the reference's {} in place of any other template, or export with the reference as "
        "--tokenizer.",
        expected.file);
    if (!ours.contains(name)) {
      result_
          .error("tokenizer-differs",
                 fmt::format("the {} is lost: the reference has it in {}", what, expected.file),
                 fix)
          .severity = loss_severity();
      return true;
    }
    if (ours.at(name).text == expected.text) return false;
    result_.error("tokenizer-differs",
                  fmt::format("the {} in {} differs from the reference's in {}", what,
                              ours.at(name).file, expected.file),
                  fix);
    return true;
  }

  Finding& mismatch(const std::string& property, const std::string& ours, const std::string& theirs,
                    std::string fix) {
    Finding& finding =
        result_.error("config-mismatch",
                      fmt::format("the {} is {}, but {} in the reference", property, ours, theirs),
                      std::move(fix));
    finding.severity = loss_severity();
    finding.facts = {{"property", property}, {"actual", ours}, {"expected", theirs}};
    return finding;
  }

  std::string own_config() const { return subject_.known.config->origin(); }

  void compare_context_length() {
    if (!describes_rope(subject_) || !describes_rope(reference_)) {
      uncompared_.emplace_back("context length");
      return;
    }
    const int64_t ours = context_length(*subject_.known.config);
    const int64_t theirs = context_length(*reference_.known.config);
    if (ours == theirs) return;
    Finding& finding = mismatch(
        "context length (max_position_embeddings)", std::to_string(ours), std::to_string(theirs),
        fmt::format("Unless it was changed on purpose, set max_position_embeddings to {} in {}.",
                    theirs, own_config()));
    finding.facts["property"] = std::string("context length");
    // A longer one loses nothing, and may have been trained.
    if (ours > theirs) finding.severity = Severity::kWarning;
  }

  void compare_unknown_rope_keys() {
    const Json ours =
        unknown_rope_keys(*subject_.known.config, subject_.architecture().global_layer().rope);
    const Json theirs =
        unknown_rope_keys(*reference_.known.config, reference_.architecture().global_layer().rope);
    Json all = ours;
    all.update(theirs);
    for (const auto& item : all.items()) {
      const std::string& key = item.key();
      if (member(ours, key) == member(theirs, key)) continue;
      const auto show = [&](const Json& side) {
        return side.contains(key) ? side.at(key).dump() : "absent";
      };
      Finding& finding = mismatch(
          "RoPE key " + key, show(ours), show(theirs),
          fmt::format("Make rope_scaling and rope_parameters in {} as the reference has them.",
                      own_config()));
      if (is_mrope_key(key)) finding.severity = Severity::kWarning;
    }
  }

  // Whoever loaded the reference with transformers 4 will load this with it too.
  void compare_rope_spelling() {
    const HfConfig& theirs = *reference_.known.config;
    const bool is_of_4 = theirs.text("transformers_version").starts_with("4.") ||
                         !text_config(theirs).has("rope_parameters");
    if (subject_.tree().side != Side::kHf || !is_of_4) return;
    Strings misread;
    for (const Difference& d : misread_by_transformers4(*subject_.known.config))
      misread.push_back(fmt::format("the {} as {}, not {}", d.label(), d.first, d.second));
    if (misread.empty()) return;
    result_.warning(
        "rope-spelling",
        fmt::format("transformers 4, which the reference is written for, looks for rope_theta and "
                    "rope_scaling and not for rope_parameters, so it will take {}",
                    join(misread, ", and ")),
        "Write both spellings; `tensorferry convert --to hf` does.");
  }

  void compare_auto_map() {
    const Json& ours = member(subject_.known.config->json(), kAutoMap);
    const Json& theirs = member(reference_.known.config->json(), kAutoMap);
    if (ours == theirs) return;
    const auto show = [](const Json& map) { return map.is_null() ? "absent" : map.dump(); };
    result_.warning(
        "remote-code",
        fmt::format("auto_map is {}, but {} in the reference, so trust_remote_code runs "
                    "other code",
                    show(ours), show(theirs)),
        "If the model needs that code, copy the reference's auto_map and its files.");
  }

  void compare_code() {
    if (!is_folder(subject_.known.files)) return;
    // Code that the checkpoint does not ask for is not missed.
    const bool names_model_code = subject_.known.config && subject_.known.config->has(kAutoMap);
    const FileSet their_model_code =
        theirs_.empty() ? FileSet{} : model_code(reference_.known.files);
    for (const auto& [name, path] : theirs_) {
      if (!is_code(name)) continue;
      const std::string fix = fmt::format("Copy {} from the reference.", name);
      const Path own = subject_.known.files / name;
      if (is_file(own)) {
        if (read_file(own) != read_file(path))
          result_.error("remote-code", fmt::format("{} differs from the reference's", name), fix);
      } else if (their_model_code.contains(name) ? names_model_code : has_tokenizer(ours_)) {
        result_
            .error("remote-code", fmt::format("{} of the reference's remote code is lost", name),
                   fix)
            .severity = loss_severity();
      }
    }
  }

  const Subject& subject_;
  const Subject& reference_;
  FileSet ours_;
  FileSet theirs_;
  CheckResult& result_;
  Strings uncompared_;
};

}  // namespace

Strings compare_model_files(const Subject& subject, const Subject& reference, CheckResult& result) {
  return FileComparison(subject, reference, result).run();
}

}  // namespace tensorferry
