#pragma once

#include <cstdint>

#include "base/text.h"

namespace tensorferry {

// The MaxText whose layout to write, for the few models on which they differ.
enum class MaxTextVersion : uint8_t { kE591f30, k0_2_7 };

// In the order of the enumeration.
const Strings& maxtext_version_names();
const std::string& name_of(MaxTextVersion version);
// `origin` is the flag or the variable that gave the text.
MaxTextVersion parse_maxtext_version(const std::string& text, const std::string& origin);

}  // namespace tensorferry
