#pragma once

#include <string>
#include <string_view>

namespace tensorferry {

// Colours the verdicts of a report and the labels of messages, for a terminal. Under NO_COLOR or
// TERM=dumb, the text stays as it is.
std::string coloured(std::string_view text);

}  // namespace tensorferry
