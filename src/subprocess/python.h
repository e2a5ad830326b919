#pragma once

// This folder starts other processes. Most are Python, for the few jobs that only its libraries do
// well, such as tokenizing text, reading MaxText's source and running `guard`. Conversion and the
// checks of weights need none of them.

#include <string>

#include "base/text.h"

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
