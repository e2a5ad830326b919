#pragma once

// This folder is the command line. It parses the words, calls the library, prints the result and
// chooses the exit status. Commands are declared as data, so that the help and shell completion
// follow from them and only one file has to compile the parser.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "commands/arguments.h"

namespace tensorferry {

// The value name of a positional argument that may be left out.
inline constexpr const char* kOptional = "optional";

struct Option {
  // "--force" is a flag, "--to" with a value name takes one, and "SRC" is required and positional.
  std::string name;
  std::string value_name;
  std::string help;
  Strings choices;  // What the shell offers as its value.
};

class Arguments {
 public:
  std::map<std::string, std::string> values;
  Strings words;  // What follows the positional arguments: key=value settings.

  bool has(const std::string& name) const { return values.contains(name); }
  std::string text(const std::string& name) const { return value(name).value_or(""); }
  Given value(const std::string& name) const {
    return has(name) ? Given(values.at(name)) : Given();
  }

  // Each fills in the arguments that commands share: --model, a leading .yml file and the settings;
  // then the positional `path` and the options of `with_run_options`; then --memory and --threads.
  void read_into(ModelArguments& into) const;
  void read_into(CheckpointArguments& into, const std::string& path) const;
  void read_into(WeightsArguments& into, const std::string& path) const;
};

struct Command {
  std::string name;
  std::string summary;
  std::string example;  // One to a line.
  std::vector<Option> options;
  bool takes_settings = false;
  std::function<int(const Arguments&, Notes&)> run;
  std::string remarks;  // What --help says below the options.
};

// Options that several commands share.
Option memory_option();
Option threads_option();
Option model_option();
Option json_option();
Option dtype_option();
Option quantize_option();
Option unquantized_modules_option();
Option tokenizer_option();
// Adds --base, --step and --run-config, which every command that opens a checkpoint takes.
std::vector<Option> with_run_options(std::vector<Option> options);

Command inspect_command();
Command convert_command();
Command validate_command();
Command diff_command();
Command blueprint_command();
Command logits_command();
Command generate_command();
Command perplexity_command();
Command models_command();
Command to_huggingface_command();
Command to_maxtext_command();

}  // namespace tensorferry
