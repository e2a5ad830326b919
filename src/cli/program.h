#pragma once

#include "base/notes.h"
#include "base/text.h"

namespace tensorferry {

// Runs the command that `words` spell, and returns its exit status. Errors are thrown.
int run_command(const Strings& words, Notes& notes);

// The whole program: it takes over the process's signals, and prints errors.
int run_program(const Strings& words);

}  // namespace tensorferry
