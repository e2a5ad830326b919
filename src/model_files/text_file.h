#pragma once

#include "storage/file.h"

namespace tensorferry {

// A user's plain text, with no byte-order mark and with "\n" at the end of each line, however it
// was saved.
std::string read_text(const Path& file);

}  // namespace tensorferry
