#include "cli/completion.h"

#include "base/error.h"
#include "cli/console.h"
#include "models/presets.h"

namespace tensorferry {
namespace {

std::string model_list() {
  Strings names;
  for (const Preset& preset : presets()) names.push_back(preset.name);
  return join(names, " ");
}

// Where nothing matches, the shell completes paths.
std::string bash_script(const std::vector<Command>& commands) {
  Strings names;
  std::string cases;
  for (const Command& command : commands) {
    names.push_back(command.name);
    Strings flags = {"--help"};
    for (const Option& option : command.options) {
      if (option.name.starts_with('-')) flags.push_back(option.name);
    }
    cases += fmt::format("      {}) choices='{}' ;;\n", command.name, join(flags, " "));
  }
  return fmt::format(R"(_tensorferry() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} choices=
  if ((COMP_CWORD == 1)); then
    choices='{} --help --version'
  elif [[ ${{COMP_WORDS[COMP_CWORD - 1]}} == --model ]]; then
    choices='{}'
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{}    esac
  fi
  COMPREPLY=($(compgen -W "$choices" -- "$word"))
}}
complete -o default -F _tensorferry tensorferry
)",
                     join(names, " "), model_list(), cases);
}

}  // namespace

Command completion_command(std::vector<Command> (*all)()) {
  const auto run = [all](const Arguments& arguments, Notes& /*notes*/) {
    const std::string shell = lowercase(arguments.text("SHELL"));
    if (!is_one_of(shell, {"bash", "zsh"})) fail("SHELL must be bash or zsh, not '{}'.", shell);
    if (shell == "zsh") print_result("autoload -U +X bashcompinit && bashcompinit\n");
    print_result(bash_script(all()));
    return 0;
  };
  return {"completion",
          "Print a script that completes commands, flags and model names",
          "source <(tensorferry completion bash)",
          {{"SHELL", "", "bash or zsh"}},
          false,
          run};
}

}  // namespace tensorferry
