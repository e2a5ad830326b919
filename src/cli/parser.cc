#include "cli/parser.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "base/error.h"
#include "cli/option_groups.h"
#include "commands/secrets.h"
#include "config/loader/config_file.h"
#include "storage/hub/hub.h"

namespace tensorferry {
namespace {

constexpr const char* kSettings = "KEY=VALUE";
constexpr const char* kExamples =
    "tensorferry convert hf://Qwen/Qwen3-4B out                 # import\n"
    "tensorferry validate out --reference hf://Qwen/Qwen3-4B    # prove it, or find the fault\n"
    "tensorferry convert run/checkpoints hf                     # export\n"
    "tensorferry config check run.yml --devices 256             # before a run";

// A token may also be the word after its flag.
void hide_secrets(Strings& words) {
  given_hub_token().clear();
  bool follows_token_flag = false;
  bool follows_prompt_flag = false;
  for (std::string& word : words) {
    if (std::exchange(follows_prompt_flag, word == "--prompt")) continue;
    const bool is_token_flag = !contains(word, "=") && names_token(word) &&
                               (word.starts_with('-') || contains(word, "hf_"));
    if (follows_token_flag) word = "(hidden)";
    withhold_token(word);
    follows_token_flag = is_token_flag;
  }
}

std::string examples(const std::string& lines) {
  return fmt::format("Example{}:\n  {}", contains(lines, "\n") ? "s" : "",
                     replace_all(lines, "\n", "\n  "));
}

// Newer versions of CLI11 would fill the footer like a paragraph, which breaks its examples.
class VerbatimFooter : public CLI::Formatter {
 public:
  std::string make_footer(const CLI::App* /*app*/) const override { return ""; }
  std::string make_help(const CLI::App* app, std::string name,
                        CLI::AppFormatMode mode) const override {
    std::string help = CLI::Formatter::make_help(app, std::move(name), mode);
    if (mode == CLI::AppFormatMode::Sub) return help;
    return help.substr(0, help.find_last_not_of('\n') + 1) + "\n\n" + app->get_footer() + "\n";
  }
};

// Left alone, a script saved on Windows would create a folder with an invisible last letter.
void refuse_carriage_returns(const Strings& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const bool is_prompt =
        words[i].starts_with("--prompt=") || (i > 0 && words[i - 1] == "--prompt");
    if (is_prompt || !words[i].ends_with('\r')) continue;
    fail("'{}' ends in a carriage return. Save the script with LF line ends, not CRLF.", words[i]);
  }
}

// For the first flag that the command lacks.
std::string flag_hint(const Strings& words, const Command& command) {
  Strings flags;
  for (const Option& option : command.options) flags.push_back(option.name);
  for (const std::string& word : words) {
    const std::string flag = word.substr(0, word.find('='));
    if (!flag.starts_with("--") || is_one_of(flag, flags)) continue;
    const std::string key = replace_all(flag.substr(2), "-", "_");
    const bool is_setting = command.takes_settings && is_known_key(key);
    return is_setting ? fmt::format(" Write the setting as {}=VALUE, with no dashes.", key)
                      : suggestion(flag, flags);
  }
  return "";
}

void declare(const Command& command, CLI::App& parent, Strings& settings) {
  CLI::App* app =
      parent.add_subcommand(command.name, command.summary)->group(group_of(command.name));
  app->footer(command.remarks + (command.remarks.empty() ? "" : "\n\n") +
              examples(command.example));
  for (const Option& option : command.options) {
    if (!option.name.starts_with('-')) {
      app->add_option(option.name, option.help)->required(option.value_name != kOptional);
    } else if (option.value_name.empty()) {
      app->add_flag(option.name)->description(option.help)->group(group_of(option.name));
    } else {
      app->add_option(option.name, option.help)
          ->type_name(option.value_name)
          ->take_last()
          ->group(group_of(option.name));
    }
  }
  if (command.takes_settings) {
    app->add_option("settings", settings, "MaxText settings")->type_name(kSettings);
  }
}

void collect(const CLI::App& app, const Command& command, Arguments& arguments) {
  for (const Option& option : command.options) {
    const CLI::Option* parsed = app.get_option(option.name);
    if (parsed->count() == 0) continue;
    const bool is_flag = option.name.starts_with('-') && option.value_name.empty();
    const std::string& value = parsed->results().back();
    // Where the path may be left out, the first setting takes its place.
    if (option.value_name == kOptional && (is_setting_word(value) || names_config_file(value))) {
      arguments.words.insert(arguments.words.begin(), value);
    } else if (!is_flag || parsed->as<bool>()) {
      arguments.values[option.name] = value;
    }
  }
}

}  // namespace

std::optional<Invocation> parse_command_line(Strings words, const std::vector<Command>& commands) {
  hide_secrets(words);
  refuse_carriage_returns(words);
  CLI::App app("Converts and checks LLM checkpoints between MaxText and Hugging Face.",
               "tensorferry");
  app.formatter(std::make_shared<VerbatimFooter>());
  app.set_version_flag("--version", "tensorferry " TENSORFERRY_VERSION);
  app.require_subcommand(0, 1);
  app.footer(examples(kExamples) + "\n\n`tensorferry COMMAND --help` has each command's options.");
  Invocation invocation;
  Strings names;
  for (const Command& command : commands) {
    declare(command, app, invocation.arguments.words);
    names.push_back(command.name);
    if (!words.empty() && words[0] == command.name) invocation.command = &command;
  }
  if (words.empty()) fail("no command was given.\n{}", app.help());
  if (invocation.command == nullptr && !words[0].starts_with('-')) {
    fail("'{}' is not a command.{} See `tensorferry --help`.", words[0],
         suggestion(words[0], names));
  }
  try {
    app.parse(Strings(words.rbegin(), words.rend()));
    if (invocation.command == nullptr)
      fail("the command must come first. See `tensorferry --help`.");
    collect(*app.get_subcommand(invocation.command->name), *invocation.command,
            invocation.arguments);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::Error& error) {
    if (invocation.command == nullptr) fail("{}. See `tensorferry --help`.", error.what());
    fail("{}.{} See `tensorferry {} --help`.", error.what(), flag_hint(words, *invocation.command),
         invocation.command->name);
  }
  return invocation;
}

}  // namespace tensorferry
