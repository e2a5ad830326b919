#pragma once

#include <tensorferry/types.h>

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace tensorferry {

std::string lowercase(std::string_view text);
// Without white space at either end.
std::string trimmed(std::string_view text);
std::string join(const Strings& parts, std::string_view separator);
Strings split(std::string_view text, char separator);
bool is_digits(std::string_view text);
bool contains(std::string_view text, std::string_view part);
bool is_one_of(std::string_view text, const Strings& choices);
std::string replace_all(std::string text, std::string_view from, std::string_view to);

// "a, b, c and 7 more".
std::string list_some(const Strings& items, size_t limit = 4);
// Runs of consecutive numbers: "0", "2-5".
Strings format_ranges(const std::set<int64_t>& numbers, std::string_view dash);
// "1 tensor", "2 tensors".
std::string count_of(size_t count, std::string_view noun);
// " Did you mean x?" when one of `choices` is close to `word`, else nothing.
std::string suggestion(std::string_view word, const Strings& choices);
// Orders runs of digits by their value, so that layer 2 comes before layer 10.
bool natural_less(std::string_view a, std::string_view b);
// One word for a POSIX shell.
std::string shell_quote(std::string_view word);
// Escapes control characters other than newline, so names from a file cannot drive a terminal.
// JSON stays valid.
std::string printable(std::string_view text);
// The same, and newline too, so that a name cannot pass for a line of ours.
std::string one_line(std::string_view text);
// Blanks whatever looks like an access token, wherever a message quotes one.
std::string hide_tokens(std::string text);
// Left-aligned columns, one line a row.
std::string format_table(const std::vector<Strings>& rows, std::string_view indent = "");

}  // namespace tensorferry
