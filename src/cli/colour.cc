#include "cli/colour.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/environment.h"
#include "base/text.h"

namespace tensorferry {
namespace {

struct Style {
  std::string_view word;
  std::string_view code;
};

constexpr Style kStyles[] = {{"error", "1;31"}, {"warning", "1;33"}, {"note", "36"},
                             {"fix", "36"},     {"FAILURE", "1;31"}, {"SUCCESS", "1;32"},
                             {"SKIPPED", "33"}};

// A label starts its line, as in "error:" and "error [". A check's verdict is in the second column.
void colour_line(std::string& line) {
  const size_t first = std::min(line.find_first_not_of(' '), line.size());
  const size_t second = std::min(line.find_first_not_of(' ', line.find(' ')), line.size());
  for (const auto& [word, code] : kStyles) {
    const auto stands = [&, &word = word](size_t at, std::string_view before) {
      return std::string_view(line).substr(at).starts_with(fmt::format("{}{}", word, before));
    };
    const bool is_label = stands(first, ":") || stands(0, " [");
    const bool is_verdict =
        first == 0 && word[0] <= 'Z' && (stands(second, "  ") || line.substr(second) == word);
    if (!is_label && !is_verdict) continue;
    line.replace(is_label ? first : second, word.size(),
                 fmt::format("\x1b[{}m{}\x1b[0m", code, word));
    return;
  }
}

}  // namespace

std::string coloured(std::string_view text) {
  if (!first_variable({"NO_COLOR"}).empty() || first_variable({"TERM"}) == "dumb")
    return std::string(text);
  Strings lines = split(text, '\n');
  for (std::string& line : lines) colour_line(line);
  return join(lines, "\n");
}

}  // namespace tensorferry
