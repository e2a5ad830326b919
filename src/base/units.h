#pragma once

#include <tensorferry/types.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace tensorferry {

// "596 M", "8.03 B".
std::string format_count(int64_t count);
// "1,234,567".
std::string format_grouped(int64_t count);
std::string format_seconds(double seconds);

}  // namespace tensorferry
