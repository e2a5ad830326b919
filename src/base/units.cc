#include "base/units.h"

#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace tensorferry {
namespace {

std::string format_scaled(int64_t count, double step, const Strings& units) {
  auto value = static_cast<double>(count);
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < units.size(); ++unit) value /= step;
  return fmt::format("{:.3g}{}", value, units[unit]);
}

double unit_size(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t prefix = std::string_view("kmgt").find(unit[0]);
  if (prefix == std::string_view::npos) return 0;
  const std::string_view rest = unit.substr(1);
  if (rest != "b" && !is_one_of(rest, {"", "i", "ib"})) return 0;
  return std::pow(rest == "b" ? 1000 : 1024, prefix + 1);
}

}  // namespace

int64_t parse_bytes(std::string_view text, std::string_view setting) {
  std::string plain = lowercase(trimmed(text));
  // "1 000" is a thousand, but "1 5" could be anything.
  for (size_t at = 0; (at = plain.find(' ', at)) != std::string::npos; ++at) {
    if (std::min(plain.find_first_not_of("0123456789", at + 1), plain.size()) == at + 4)
      plain.erase(at, 1);
  }
  double number = 0;
  const char* unit = std::from_chars(plain.data(), plain.data() + plain.size(), number).ptr;
  const double bytes = number * unit_size(trimmed(unit));
  if (!(bytes >= 1 && bytes < 0x1p60)) {
    fail("{}: '{}' is not a size. Write it like 512MiB or 5GB.", setting, text);
  }
  return std::llround(bytes);
}

std::string format_bytes(int64_t bytes) {
  return format_scaled(bytes, 1024, {" B", " KiB", " MiB", " GiB", " TiB", " PiB"});
}

std::string format_count(int64_t count) {
  return format_scaled(count, 1000, {"", " K", " M", " B", " T"});
}

std::string format_grouped(int64_t count) {
  std::string text = std::to_string(count);
  for (size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::string format_seconds(double seconds) {
  if (seconds < 60) return fmt::format("{:.{}f} s", seconds, seconds < 10 ? 2 : 0);
  const int64_t whole = std::llround(seconds);
  return fmt::format("{} min {} s", whole / 60, whole % 60);
}

}  // namespace tensorferry
