#include "model_files/chat_prompt.h"

#include "base/embedded.h"
#include "base/json.h"
#include "model_files/chat_templates.h"
#include "model_files/special_tokens.h"
#include "subprocess/python.h"

namespace tensorferry {
namespace {

// Of processor time. Real templates take milliseconds.
constexpr int kTemplateSeconds = 3;
constexpr const char* kTemplateRemedy =
    "Mend it, pass --tokenizer with a folder that has another, or leave --chat out.";

std::string render_template(const ChatTemplate& chosen, const Path& folder,
                            const std::string& prompt, Notes& notes) {
  const std::string origin = "the chat template in " + (folder / chosen.file).string();
  const std::map<std::string, std::string> tokens = special_tokens(folder);
  const PythonOutcome outcome = run_python(std::string(embedded_file("render_chat.py")),
                                           format_json({{"template", chosen.text},
                                                        {"prompt", prompt},
                                                        {"special_tokens", tokens},
                                                        {"seconds", kTemplateSeconds}}));
  // Only the timer ends it without a word.
  if (!outcome.succeeded && outcome.last_error_line.empty())
    fail("{} did not end within {} seconds. {}", origin, kTemplateSeconds, kTemplateRemedy);
  if (!outcome.succeeded) {
    throw EnvironmentError(fmt::format(
        "--chat needs Python's `jinja2` ({}). Run `pip install jinja2`.", outcome.last_error_line));
  }
  const Json answer = parse_json(outcome.output, "Jinja's answer");
  if (answer.contains("error")) {
    std::string why = one_line(answer.at("error").get<std::string>());
    if (why.ends_with('.')) why.pop_back();
    fail("{} {}. {}", origin, why, kTemplateRemedy);
  }
  std::string text = answer.at("text");
  if (trimmed(text).empty()) fail("{} gives no text. {}", origin, kTemplateRemedy);
  if (!contains(text, trimmed(prompt)))
    notes.warn(fmt::format("{} changes the prompt, or leaves it out.", origin));
  return text;
}

}  // namespace

std::string apply_chat_template(const std::vector<Path>& folders, const std::string& prompt,
                                Notes& notes) {
  for (const Path& folder : folders) {
    if (folder.empty()) continue;
    const ChatTemplates all = chat_templates(companion_files(folder), TemplateLoader::kTokenizer);
    if (all.empty()) continue;
    if (all.contains(kDefaultTemplate))
      return render_template(all.at(kDefaultTemplate), folder, prompt, notes);
    Strings names;
    for (const auto& [name, unused] : all) names.push_back(name);
    fail("{} has chat templates named {}, but no default. Save one as chat_template.jinja there.",
         folder.string(), list_some(names));
  }
  fail(
      "--chat needs a chat template, and {} has none in chat_template.jinja, tokenizer_config.json "
      "or a processor's files. Pass --tokenizer with a folder that has one, or leave --chat out.",
      folders.front().string());
}

}  // namespace tensorferry
