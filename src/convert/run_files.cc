#include "convert/run_files.h"

#include "config/settings/builtin.h"
#include "convert/source_model.h"
#include "model_files/chat_templates.h"
#include "storage/hub/hub.h"
#include "storage/location.h"

namespace tensorferry {
namespace {

constexpr const char* kTokenizerFile = "tokenizer.json";

// Empty unless the path is within reach, and a folder that transformers can load a tokenizer from.
Path tokenizer_folder_of(const RunSettings& run, const Path& tree) {
  const std::string path = run.text("tokenizer_path");
  if (!is_within_reach(path, tree)) return {};
  Path folder = user_path(path);
  return is_file(folder / kTokenizerFile) || is_file(folder / "tokenizer_config.json") ? folder
                                                                                       : Path();
}

bool have_same_templates(const FileSet& first, const FileSet& second) {
  const ChatTemplates ours = chat_templates(first, TemplateLoader::kTokenizer);
  const ChatTemplates theirs = chat_templates(second, TemplateLoader::kTokenizer);
  return std::equal(ours.begin(), ours.end(), theirs.begin(), theirs.end(),
                    [](const auto& a, const auto& b) {
                      return a.first == b.first && a.second.text == b.second.text;
                    });
}

bool is_same_tokenizer(const FileSet& carried, const Path& folder) {
  const FileSet used = companion_files(folder);
  const bool can_compare = carried.contains(kTokenizerFile) && used.contains(kTokenizerFile);
  return have_same_templates(carried, used) &&
         (!can_compare ||
          read_file(carried.at(kTokenizerFile)) == read_file(used.at(kTokenizerFile)));
}

// MaxText fills in the preset's tokenizer where a run names none, and that says nothing.
void warn_of_unseen_tokenizer(const RunSettings& run, Notes& notes) {
  const std::string path = run.text("tokenizer_path");
  const Overrides usual = builtin_file("tokenizers", MaxTextVersion::k0_2_7).value_or(Overrides{});
  const auto found = usual.find(run.text("model_name"));
  if (!is_hub_name(path) || (found != usual.end() && contains(found->second, path))) return;
  notes.warn(
      fmt::format("the output gets the original model's tokenizer and chat template, and the run "
                  "used those of {0}. "
                  "If they differ, pass --tokenizer hf://{0}.",
                  path));
}

}  // namespace

ConvertOptions with_run_tokenizer(ConvertOptions options, const Identity& identity, Notes& notes) {
  const RunSettings* run = identity.lineage.last_run();
  if (run == nullptr || !options.tokenizer.empty()) return options;
  for (const char* key : {"chat_template", "chat_template_path"}) {
    if (run->text(key).empty()) continue;
    notes.warn(fmt::format(
        "the run set its own {}, which the output does not get. Save that template as "
        "chat_template.jinja beside the tokenizer, and give that folder as --tokenizer.",
        key));
  }
  const Path folder = tokenizer_folder_of(*run, identity.tree.checkpoint.path);
  const FileSet carried = files_to_carry(identity, options);
  if (folder.empty()) {
    if (has_tokenizer(carried)) warn_of_unseen_tokenizer(*run, notes);
  } else if (!has_tokenizer(carried)) {
    notes.say(
        fmt::format("taking the tokenizer from {}, the run's tokenizer_path.", folder.string()));
    options.tokenizer = folder;
  } else if (!is_same_tokenizer(carried, folder)) {
    notes.warn(fmt::format(
        "the output gets the original model's tokenizer, but the run's tokenizer_path, {0}, has "
        "another, or another chat template. For that one, pass --tokenizer {0}.",
        folder.string()));
  }
  return options;
}

}  // namespace tensorferry
