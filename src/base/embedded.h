#pragma once

#include <string_view>

namespace tensorferry {

// The text of a file under data/, or of a script that the library runs, which the build compiles
// in.
std::string_view embedded_file(std::string_view name);

}  // namespace tensorferry
