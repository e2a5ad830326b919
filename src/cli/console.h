#pragma once

#include <string_view>

#include "base/notes.h"
#include "base/resources.h"

// Results go to standard output; progress and messages go to standard error.
namespace tensorferry {

void print_result(std::string_view text);
void print_error(std::string_view message);
// Prints the notes so far, and empties the list.
void print_notes(Notes& notes);

// Draws a bar with the rate and the time left, if standard error is a terminal.
ProgressCallback terminal_progress();

}  // namespace tensorferry
