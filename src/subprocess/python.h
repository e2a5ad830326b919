#pragma once

#include <string>

#include "base/text.h"

// The few jobs that are done in Python: `guard`, and Hugging Face's `tokenizers`.
namespace tensorferry {

// The package names its own interpreter. The bare program takes $TENSORFERRY_PYTHON, or else the
// virtual environment of its build tree, or else python3.
void set_python_interpreter(std::string program);

// Replaces this process by the package's command line.
[[noreturn]] void hand_over_to_package(const Strings& words);

struct PythonOutcome {
  bool succeeded = false;
  std::string output;
  std::string last_error_line;
};

// Runs `code` in another process, with `input` as its standard input.
PythonOutcome run_python(const std::string& code, const std::string& input);

}  // namespace tensorferry
