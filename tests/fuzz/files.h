#pragma once

#include <map>
#include <string>
#include <string_view>

#include "storage/file.h"

// An input is a few files, each after a line "==> name". tests/fuzz/seeds.py writes the same form.
namespace tensorferry::fuzz {

using Files = std::map<std::string, std::string>;

// Lengths and checksums are put right, or nearly every change would end at the first of them.
Files files_of(std::string_view input);

// A folder that holds these files and no others, until the next call.
Path lay_out(const Files& files);

}  // namespace tensorferry::fuzz
