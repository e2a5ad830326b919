#pragma once

#include <string>

#include "base/text.h"

namespace tensorferry {

struct ProcessOutcome {
  int start_error = 0;  // An errno, if it did not start.
  bool succeeded = false;
  std::string output;
  std::string errors;
};

// Runs a program to its end, with `input` as its standard input.
ProcessOutcome run_process(Strings command, const std::string& input);
// Returns an errno, if it returns.
int replace_process(Strings command);

}  // namespace tensorferry
