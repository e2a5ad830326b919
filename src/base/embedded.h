#pragma once

#include <string_view>

namespace tensorferry {

// The text of a file under data/, or of scripts/maxtext_declarations.py, which the build compiles
// in.
std::string_view embedded_file(std::string_view name);

}  // namespace tensorferry
