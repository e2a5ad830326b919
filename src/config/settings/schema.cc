#include "config/settings/schema.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/json.h"
#include "config/settings/builtin.h"
#include "config/settings/value.h"

namespace tensorferry {
namespace {

const Strings& trainer_names() {
  static const Strings names = {"pretrain", "sft", "rl"};
  return names;
}

// The alternatives of a type, without cutting list[int|null].
Strings alternatives(std::string_view type) {
  Strings parts(1);
  int depth = 0;
  for (const char c : type) {
    depth += static_cast<int>(c == '[') - static_cast<int>(c == ']');
    if (c == '|' && depth == 0) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

// `bounds` is like >0.0<=1.0.
bool is_within(double value, std::string_view bounds) {
  while (!bounds.empty()) {
    const bool inclusive = bounds[1] == '=';
    const size_t start = inclusive ? 2 : 1;
    const size_t end = std::min(bounds.size(), bounds.find_first_of("<>", start));
    const double limit = python_number(std::string(bounds.substr(start, end - start))).value_or(0);
    if (value == limit ? !inclusive : (value > limit) != (bounds[0] == '>')) return false;
    bounds.remove_prefix(end);
  }
  return true;
}

std::optional<Json> as_number(const Json& value, bool whole, std::string_view bounds) {
  std::optional<double> number;
  if (value.is_number()) number = value.get<double>();
  if (value.is_boolean()) number = value.get<bool>() ? 1 : 0;
  if (value.is_string() && !(whole && contains(lowercase(value_text(value)), "e")))
    number = python_number(value);
  if (!number || !is_within(*number, bounds)) return std::nullopt;
  if (!whole) return Json(*number);
  if (value.is_number_integer()) return value;
  if (*number != std::floor(*number) || std::abs(*number) >= 0x1p63) return std::nullopt;
  return Json(static_cast<int64_t>(*number));
}

std::optional<Json> as_flag(const Json& value) {
  const std::string word = value.is_string() ? lowercase(value_text(value)) : "";
  if (same_value(value, true) || is_one_of(word, {"1", "on", "t", "true", "y", "yes"}))
    return Json(true);
  if (same_value(value, false) || is_one_of(word, {"0", "off", "f", "false", "n", "no"}))
    return Json(false);
  return std::nullopt;
}

std::optional<Json> as_list(const Json& value, std::string_view type) {
  if (!value.is_array()) return std::nullopt;
  if (type == "list") return value;
  Json list = Json::array();
  for (const Json& item : value) {
    const std::optional<Json> taken = coerce(item, type.substr(5, type.size() - 6));
    if (!taken) return std::nullopt;
    list.push_back(*taken);
  }
  return list;
}

std::optional<Json> as_one_type(const Json& value, std::string_view type) {
  if (type == "bool") return as_flag(value);
  if (type.starts_with("int")) return as_number(value, true, type.substr(3));
  if (type.starts_with("float")) return as_number(value, false, type.substr(5));
  if (type.starts_with("list")) return as_list(value, type);
  bool fits = type == "any" || (type == "null" && value.is_null()) ||
              (type == "str" && value.is_string()) ||
              ((type == "dict" || type == "section") && value.is_object());
  if (type.starts_with('{') && (value.is_string() || value.is_number_integer()))
    fits = is_one_of(value_text(value), choices_of(type));
  return fits ? std::optional(value) : std::nullopt;
}

}  // namespace

Trainer parse_trainer(const std::string& name) {
  const auto found = std::find(trainer_names().begin(), trainer_names().end(), lowercase(name));
  if (found == trainer_names().end()) fail("--trainer {} must be pretrain, sft or rl.", name);
  return static_cast<Trainer>(found - trainer_names().begin());
}

std::string name_of(Trainer trainer) { return trainer_names()[static_cast<size_t>(trainer)]; }

Schema builtin_schema(Trainer trainer, MaxTextVersion version) {
  Schema schema;
  for (const Declaration& entry : declarations(version)) {
    if (entry.schema == (trainer == Trainer::kRl ? "train" : "rl")) continue;
    schema.emplace_hint(schema.end(), entry.key,
                        Field{std::string(entry.type), std::string(entry.fallback)});
  }
  return schema;
}

std::optional<Json> coerce(const Json& value, std::string_view type) {
  std::optional<Json> converted;
  for (const std::string& alternative : alternatives(type)) {
    std::optional<Json> taken = as_one_type(value, alternative);
    // An alternative that needs no conversion wins.
    if (taken && taken->type() == value.type()) return taken;
    if (!converted) converted = std::move(taken);
  }
  return converted;
}

std::string describe_type(std::string_view type) {
  static const std::map<std::string, std::string> words = {
      {"bool", "true or false"}, {"int", "a whole number"}, {"float", "a number"}, {"str", "text"},
      {"list", "a list"},        {"dict", "a map"},         {"section", "a map"}};
  Strings parts;
  for (const std::string& one : alternatives(type)) {
    const std::string name = one.substr(0, one.find_first_of("<>["));
    const std::string rest = one.substr(name.size());
    std::string text = words.contains(name) ? words.at(name) : name;
    if (one.starts_with('{')) {
      Strings choices;
      for (const std::string& choice : choices_of(one))
        choices.push_back(choice.empty() ? "\"\"" : choice);
      text = "one of " + join(choices, ", ");
    } else if (rest.starts_with('[')) {
      text += " in which each is " + describe_type(rest.substr(1, rest.size() - 2));
    } else {
      text += replace_all(replace_all(rest, ">", " >"), "<", " <");
    }
    parts.push_back(text);
  }
  return join(parts, ", or ");
}

std::optional<double> python_number(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t\n");
  if (first == std::string::npos) return std::nullopt;
  const size_t start = first + (text[first] == '+' ? 1 : 0);
  const std::string digits =
      replace_all(text.substr(start, text.find_last_not_of(" \t\n") + 1 - start), "_", "");
  double value = 0;
  const char* end = digits.data() + digits.size();
  const auto [rest, error] = std::from_chars(digits.data(), end, value);
  return error == std::errc() && rest == end ? std::optional(value) : std::nullopt;
}

}  // namespace tensorferry
