#include "config/settings/value.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/json.h"
#include "config/settings/yaml.h"

namespace tensorferry {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// YAML knows its words in lower case, with a capital, and in capitals.
bool is_word(std::string_view text, std::initializer_list<std::string_view> words) {
  if (text.empty() || text.size() > 5) return false;
  const std::string lower = lowercase(text);
  const bool capitals = std::none_of(text.begin(), text.end(), [](char c) { return c >= 'a'; });
  return std::find(words.begin(), words.end(), lower) != words.end() &&
         (capitals || text.substr(1) == lower.substr(1));
}

std::optional<int64_t> whole_number(std::string_view digits, int base) {
  int64_t value = 0;
  const char* end = digits.data() + digits.size();
  const auto [rest, error] = std::from_chars(digits.data(), end, value, base);
  if (error != std::errc() || rest != end || digits[0] == '-') return std::nullopt;
  return value;
}

// 1:30 is 90.
std::optional<int64_t> base_sixty(const std::string& digits) {
  const Strings parts = split(digits, ':');
  if (digits[0] == '0' || digits.back() == ':' || digits.size() > 16) return std::nullopt;
  int64_t value = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::optional<int64_t> part = whole_number(parts[i], 10);
    if (!part || (i > 0 && (*part >= 60 || parts[i].size() > 2))) return std::nullopt;
    value = value * 60 + *part;
  }
  return value;
}

std::optional<int64_t> yaml_integer(const std::string& digits) {
  if (contains(digits, ":")) return base_sixty(digits);
  if (digits.starts_with("0x")) return whole_number(digits.substr(2), 16);
  if (digits.starts_with("0b")) return whole_number(digits.substr(2), 2);
  return whole_number(digits, digits[0] == '0' ? 8 : 10);
}

std::optional<Json> yaml_number(std::string_view text) {
  const int sign = text.starts_with('-') ? -1 : 1;
  const bool has_sign = sign < 0 || text.starts_with('+');
  text.remove_prefix(has_sign ? 1 : 0);
  if (text.starts_with('.') && is_word(text.substr(1), {"inf"})) return Json(sign * HUGE_VAL);
  const bool is_fraction = !has_sign && text.size() > 1 && text[0] == '.' && is_digit(text[1]);
  if (text.empty() || !(is_digit(text[0]) || is_fraction)) return std::nullopt;
  const std::string digits = replace_all(std::string(text), "_", "");
  if (const auto whole = yaml_integer(digits)) return Json(sign * *whole);
  double value = 0;
  const char* end = digits.data() + digits.size();
  const auto [rest, error] = std::from_chars(digits.data(), end, value);
  // 08 is no octal number, so it stays text.
  if (error != std::errc() || rest != end || (digits[0] == '0' && is_digits(digits)))
    return std::nullopt;
  return Json(sign * value);
}

Json typed(const YAML::Node& node, const std::string& origin);

Json typed_map(const YAML::Node& node, const std::string& origin) {
  Json map = Json::object();
  Json merged = Json::array();
  for (const auto& entry : node) {
    const std::string key = yaml_text(entry.first);
    Json value = typed(entry.second, origin);
    if (key == "<<") {
      merged = value.is_array() ? value : Json::array({value});
    } else if (!map.emplace(key, std::move(value)).second) {
      fail("{} is not valid YAML at line {}, column {}: {} is set twice. Remove one.", origin,
           entry.first.Mark().line + 1, entry.first.Mark().column + 1, key);
    }
  }
  for (const Json& other : merged) {
    if (!other.is_object()) fail("{}: `<<` must name a map.", origin);
    map.insert(other.begin(), other.end());
  }
  return map;
}

Json typed(const YAML::Node& node, const std::string& origin) {
  if (node.IsMap()) return typed_map(node, origin);
  if (node.IsScalar()) {
    const bool is_text = node.Tag() == "!" || node.Tag().ends_with(":str");
    return is_text ? Json(node.Scalar()) : plain_value(node.Scalar());
  }
  if (!node.IsSequence()) return nullptr;
  Json list = Json::array();
  for (const auto& item : node) list.push_back(typed(item, origin));
  return list;
}

// Such text is one scalar, with no need for a parser.
bool is_simple(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || contains("_./+-", std::string(1, static_cast<char>(c)));
  };
  return std::all_of(text.begin(), text.end(), is_plain) &&
         text.find_first_not_of(".-") != std::string_view::npos;
}

}  // namespace

Json plain_value(std::string_view text) {
  if (text.empty() || text == "~" || is_word(text, {"null"})) return nullptr;
  if (is_word(text, {"true", "yes", "on"})) return true;
  if (is_word(text, {"false", "no", "off"})) return false;
  return yaml_number(text).value_or(Json(text));
}

Json parse_value(const std::string& text, const std::string& origin) {
  if (text == "\"\"") return "";
  return is_simple(text) ? plain_value(text) : typed(parse_yaml(text, origin), origin);
}

std::string spell(const Json& value) {
  if (value.is_structured()) {
    Strings items;
    for (const auto& item : value.items()) {
      items.push_back((value.is_object() ? spell(item.key()) + ": " : "") + spell(item.value()));
    }
    return value.is_object() ? "{" + join(items, ", ") + "}" : "[" + join(items, ",") + "]";
  }
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    if (is_simple(text) && plain_value(text).is_string()) return text;
  }
  if (value.is_number_float() && std::isinf(value.get<double>()))
    return value > 0 ? ".inf" : "-.inf";
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string value_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : spell(value);
}

bool is_truthy(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number()) return value != 0;
  return value.is_string() ? !value.get_ref<const std::string&>().empty() : !value.empty();
}

bool same_value(const Json& a, const Json& b) {
  if (a.is_boolean() && b.is_number()) return b == (a.get<bool>() ? 1 : 0);
  return b.is_boolean() && a.is_number() ? same_value(b, a) : a == b;
}

bool is_list_of_pairs(const Json& value) {
  const auto is_pair = [](const Json& item) { return item.is_array() && item.size() == 2; };
  return value.is_array() && std::all_of(value.begin(), value.end(), is_pair);
}

bool is_secret(const std::string& key) {
  return key.ends_with("_token") && !key.ends_with("start_token") && !key.ends_with("end_token");
}

}  // namespace tensorferry
