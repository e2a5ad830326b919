#pragma once

#include <optional>

#include "cli/command.h"

namespace tensorferry {

struct Invocation {
  const Command* command = nullptr;
  Arguments arguments;
};

// Nothing if help or the version was asked for, and printed. Access tokens are dropped here, so
// nothing later can print or store one.
std::optional<Invocation> parse_command_line(Strings words, const std::vector<Command>& commands);

}  // namespace tensorferry
