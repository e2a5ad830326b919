#include "cli/completion.h"

#include "base/error.h"
#include "cli/console.h"
#include "model/presets.h"

namespace tensorferry {
namespace {

Strings values_of(const Option& option) {
  if (option.name != "--model") return option.choices;
  Strings names;
  for (const Preset& preset : listed_presets()) names.push_back(preset.name);
  return names;
}

// Where nothing matches, the shell completes paths. It makes a word of its own of each `=`.
std::string bash_script(const std::vector<Command>& commands) {
  Strings names;
  std::string cases;
  for (const Command& command : commands) {
    names.push_back(command.name);
    Strings flags = {"--help"};
    for (const Option& option : command.options) {
      const bool is_flag = option.name.starts_with('-');
      if (is_flag) flags.push_back(option.name);
      if (option.choices.empty()) continue;
      cases += fmt::format("    '{0} {1} '[!-]* | '{0} {1} ') choices='{2}' ;;\n", command.name,
                           is_flag ? option.name : command.name, join(option.choices, " "));
    }
    cases += fmt::format("    '{} '*' -'*) choices='{}' ;;\n", command.name, join(flags, " "));
  }
  return fmt::format(R"(_tensorferry() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD - 1]}} choices=
  [[ $word == = ]] && word=
  [[ $before == = ]] && before=${{COMP_WORDS[COMP_CWORD - 2]}}
  case "${{COMP_WORDS[1]}} $before $word" in
    *' --model '* | *' model_name '*) choices='{}' ;;
{}  esac
  ((COMP_CWORD == 1)) && choices='{} --help --version'
  COMPREPLY=($(compgen -W "$choices" -- "$word"))
}}
complete -o default -F _tensorferry tensorferry
)",
                     join(values_of(model_option()), " "), cases, join(names, " "));
}

// As zsh's _arguments takes it.
std::string zsh_spec(const Option& option) {
  const Strings values = values_of(option);
  const std::string action = values.empty() ? "_files" : "(" + join(values, " ") + ")";
  if (!option.name.starts_with('-')) return fmt::format(":{}:{}", option.name, action);
  if (option.value_name.empty()) return fmt::format("{}[{}]", option.name, option.help);
  return fmt::format("{}=[{}]:{}:{}", option.name, option.help, option.value_name, action);
}

// It may be sourced, or saved as _tensorferry in a folder of $fpath.
std::string zsh_script(const std::vector<Command>& commands) {
  std::string described;
  std::string cases;
  for (const Command& command : commands) {
    described += fmt::format("    {}\n", shell_quote(command.name + ":" + command.summary));
    cases += fmt::format("    {}) _arguments --help", command.name);
    for (const Option& option : command.options)
      cases += " \\\n      " + shell_quote(zsh_spec(option));
    cases += " '*: :_tensorferry_word' ;;\n";
  }
  return fmt::format(R"(#compdef tensorferry
_tensorferry_word() {{
  if compset -P model_name=; then
    compadd {}
  else
    compset -P 1 '*='
    _files
  fi
}}
_tensorferry() {{
  local -a known=(
{}  )
  if ((CURRENT == 2)); then
    _describe command known || compadd -- --help --version
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}
if [[ $funcstack[1] == _tensorferry ]]; then
  _tensorferry "$@"
else
  (($+functions[compdef])) || {{ autoload -Uz compinit && compinit }}
  compdef _tensorferry tensorferry
fi
)",
                     join(values_of(model_option()), " "), described, cases);
}

}  // namespace

Command completion_command(std::vector<Command> (*all)()) {
  const auto run = [all](const Arguments& arguments, Notes& /*notes*/) {
    const std::string shell = lowercase(arguments.text("SHELL"));
    if (!is_one_of(shell, {"bash", "zsh"})) fail("SHELL must be bash or zsh, not '{}'.", shell);
    print_result(shell == "zsh" ? zsh_script(all()) : bash_script(all()));
    return 0;
  };
  return {"completion",
          "Print a script that completes commands, flags and model names",
          "source <(tensorferry completion bash)\n"
          "tensorferry completion zsh > \"${fpath[1]}/_tensorferry\"",
          {{"SHELL", "", "bash or zsh", {"bash", "zsh"}}},
          false,
          run};
}

}  // namespace tensorferry
