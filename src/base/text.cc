#include "base/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <numeric>

namespace tensorferry {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replace = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

size_t leading_digits(std::string_view text) {
  size_t count = 0;
  while (count < text.size() && is_digit(text[count])) ++count;
  return count;
}

// Its code and its bytes. A byte that starts no UTF-8 sequence stands for itself.
std::pair<uint32_t, size_t> first_character(std::string_view text) {
  const uint32_t lead = static_cast<uint8_t>(text[0]);
  const size_t bytes = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : lead >= 0xc2 ? 2 : 1;
  if (bytes == 1 || bytes > text.size()) return {lead, 1};
  uint32_t code = lead & (0x7fU >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xc0) != 0x80) return {lead, 1};
    code = code << 6 | (next & 0x3f);
  }
  return {code, bytes};
}

// DEL, the C1 set, Unicode's line breaks, and what reverses the direction of the text after it.
bool is_wide_control(uint32_t code) {
  return (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

std::string trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kSpace) + 1));
}

std::string join(const Strings& parts, std::string_view separator) {
  std::string result;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) result += separator;
    result += parts[i];
  }
  return result;
}

Strings split(std::string_view text, char separator) {
  Strings parts;
  parts.reserve(std::count(text.begin(), text.end(), separator) + 1);
  for (size_t end = 0; (end = text.find(separator)) != std::string_view::npos;) {
    parts.emplace_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.emplace_back(text);
  return parts;
}

bool is_digits(std::string_view text) {
  return !text.empty() && std::all_of(text.begin(), text.end(), is_digit);
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool is_one_of(std::string_view text, const Strings& choices) {
  return std::find(choices.begin(), choices.end(), text) != choices.end();
}

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string list_some(const Strings& items, size_t limit) {
  if (items.size() <= limit) return one_line(join(items, ", "));
  Strings first = items;
  first.resize(limit);
  return fmt::format("{} and {} more", one_line(join(first, ", ")), items.size() - limit);
}

Strings format_ranges(const std::set<int64_t>& numbers, std::string_view dash) {
  Strings ranges;
  for (const int64_t first : numbers) {
    if (numbers.contains(first - 1)) continue;
    int64_t last = first;
    while (numbers.contains(last + 1)) ++last;
    ranges.push_back(last == first ? std::to_string(first)
                                   : fmt::format("{}{}{}", first, dash, last));
  }
  return ranges;
}

std::string count_of(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string suggestion(std::string_view word, const Strings& choices) {
  size_t best_distance = std::max<size_t>(2, word.size() / 4) + 1;
  std::string best;
  for (const std::string& choice : choices) {
    const size_t distance = edit_distance(lowercase(word), lowercase(choice));
    if (distance < best_distance) {
      best_distance = distance;
      best = choice;
    }
  }
  return best.empty() ? "" : fmt::format(" Did you mean {}?", best);
}

bool natural_less(std::string_view a, std::string_view b) {
  // Names share long beginnings.
  constexpr size_t kStep = 8;
  const size_t shorter = std::min(a.size(), b.size());
  size_t at = 0;
  while (at + kStep <= shorter && std::memcmp(&a[at], &b[at], kStep) == 0) at += kStep;
  while (at < shorter && a[at] == b[at]) ++at;
  // Where they part within two numbers, the longer is the larger.
  const size_t x = leading_digits(a.substr(at));
  const size_t y = leading_digits(b.substr(at));
  const bool are_numbers = (at > 0 && is_digit(a[at - 1])) || (x > 0 && y > 0);
  if (are_numbers && x != y) return x < y;
  return at < shorter ? a.substr(at, 1) < b.substr(at, 1) : a.size() < b.size();
}

std::string shell_quote(std::string_view word) {
  constexpr std::string_view kSafe =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
  if (!word.empty() && word.find_first_not_of(kSafe) == std::string_view::npos) {
    return std::string(word);
  }
  return "'" + replace_all(std::string(word), "'", "'\\''") + "'";
}

std::string printable(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    if (code < 0x20 ? code != '\n' : bytes == 1 && code >= 0x80 && code < 0xa0) {
      result += fmt::format("\\x{:02x}", code);
    } else if (is_wide_control(code)) {
      result += fmt::format("\\u{:04x}", code);
    } else {
      result += text.substr(0, bytes);
    }
    text.remove_prefix(bytes);
  }
  return result;
}

std::string one_line(std::string_view text) { return replace_all(printable(text), "\n", "\\n"); }

std::string hide_tokens(std::string text) {
  constexpr std::string_view kLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  constexpr size_t kShortestToken = 20;
  const auto hide = [&](size_t start, size_t end) { text.replace(start, end - start, "(hidden)"); };
  for (size_t at = 0; (at = text.find("hf_", at)) != std::string::npos; ++at) {
    const size_t end = std::min(text.find_first_not_of(kLetters, at + 3), text.size());
    if (end - at >= kShortestToken) hide(at, end);
  }
  for (const std::string_view key : {"_token=", "_token:", "://"}) {
    for (size_t at = 0; (at = text.find(key, at)) != std::string::npos;) {
      at += key.size();
      const size_t end =
          std::min(text.find_first_of(key == "://" ? " '\n/@" : " '\n", at), text.size());
      if (end > at && (key != "://" || text[end] == '@')) hide(at, end);
    }
  }
  return text;
}

std::string format_table(const std::vector<Strings>& raw_rows, std::string_view indent) {
  std::vector<Strings> rows = raw_rows;
  for (Strings& row : rows) {
    for (std::string& cell : row) cell = one_line(cell);
  }
  std::vector<size_t> widths;
  for (const Strings& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table;
  for (const Strings& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      line += row[i] + std::string(widths[i] - row[i].size() + 2, ' ');
    }
    table += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return table;
}

}  // namespace tensorferry
