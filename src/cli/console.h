#pragma once

#include <string_view>

#include "base/notes.h"
#include "base/resources.h"

// Results go to standard output; progress and messages go to standard error.
namespace tensorferry {

void print_result(std::string_view text);
// The same for a report as text, which is coloured on a terminal.
void print_report(std::string_view text);
void print_error(std::string_view message);
// At once, and from any thread.
void print_notice(const std::string& text);
void print_note(const Note& note);

// Draws a bar with the rate and the time left, if standard error is a terminal.
ProgressCallback terminal_progress();

}  // namespace tensorferry
