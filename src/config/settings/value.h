#pragma once

#include <string>
#include <string_view>

#include "base/json_fwd.h"

// Settings as typed values, read as OmegaConf reads them: YAML 1.1, in which `no` is false and 010
// is 8, except that 1e-3 is a number.
namespace tensorferry {

// A scalar without quotes.
Json plain_value(std::string_view text);
// A value from a command line, or a whole file. `origin` names it in errors.
Json parse_value(const std::string& text, const std::string& origin);

// One line of YAML that reads back as `value`.
std::string spell(const Json& value);
// The same, but a string is left without quotes.
std::string value_text(const Json& value);

// Python's `bool(value)` and `a == b`.
bool is_truthy(const Json& value);
bool same_value(const Json& a, const Json& b);

// The form of logical_axis_rules.
bool is_list_of_pairs(const Json& value);

// Whether a setting's value must never be printed.
bool is_secret(const std::string& key);

}  // namespace tensorferry
