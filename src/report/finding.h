#pragma once

// This folder holds what the checks found, and runs no check itself. A `Report` has a result for
// each check, and each result has findings with a code, a message and a fix. The renderers show it
// as text, JSON, JUnit or HTML.

#include <tensorferry/report.h>

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/shape.h"
#include "base/text.h"

namespace tensorferry {

// "layer 3, expert 5: ", or nothing outside the layers.
std::string place_text(int64_t layer, int64_t expert = -1);

}  // namespace tensorferry
