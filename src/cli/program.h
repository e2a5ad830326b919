#pragma once

#include "base/text.h"

namespace tensorferry {

// The whole program: it takes over the process's signals, and prints errors.
int run_program(const Strings& words);

}  // namespace tensorferry
