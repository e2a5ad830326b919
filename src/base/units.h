#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tensorferry {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = kKiB * kKiB;
constexpr int64_t kGiB = kMiB * kKiB;

// "5GB" is decimal; "512MiB" and "2g" are binary. `setting` names the option in errors.
int64_t parse_bytes(std::string_view text, std::string_view setting);

std::string format_bytes(int64_t bytes);
// "596 M", "8.03 B".
std::string format_count(int64_t count);
// "1,234,567".
std::string format_grouped(int64_t count);
std::string format_seconds(double seconds);

}  // namespace tensorferry
