#include "config/settings/settings.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/json.h"
#include "config/settings/builtin.h"
#include "config/settings/schema.h"
#include "config/settings/value.h"
#include "config/settings/yaml.h"

namespace tensorferry {
namespace {

// No real size comes near, and products of two stay far from overflow.
constexpr double kLargestInteger = 0x1p31;

// What a training run starts from: base.yml, and the declared default of a key that it lacks.
const Overrides& defaults() {
  static const Overrides values = [] {
    Overrides all = builtin_file("base.yml").value_or(Overrides{});
    for (const Declaration& entry : declarations())
      all.try_emplace(std::string(entry.key), entry.fallback);
    return all;
  }();
  return values;
}

const Strings& known_keys() {
  static const Strings keys = [] {
    Strings all;
    for (const Declaration& entry : declarations()) {
      if (!contains(entry.key, ".")) all.emplace_back(entry.key);
    }
    for (const std::string& key : embedded_words("maxtext_keys.txt")) all.push_back(key);
    return all;
  }();
  return keys;
}

std::string unquote(const std::string& text) {
  const bool quoted =
      text.size() > 1 && (text[0] == '"' || text[0] == '\'') && text.back() == text[0];
  return quoted ? text.substr(1, text.size() - 2) : text;
}

std::optional<bool> to_flag(const std::string& text) {
  const std::optional<Json> flag = coerce(trimmed(text), "bool");
  return flag ? std::optional(flag->get<bool>()) : std::nullopt;
}

bool is_null(const std::string& text) { return is_one_of(lowercase(text), {"none", "null", "~"}); }

bool may_be_null(const std::string& key) {
  const Declaration* declared = find_declaration(key);
  return declared == nullptr || coerce(nullptr, declared->type) || is_null(defaults().at(key));
}

std::optional<double> to_number(const std::string& text) {
  if (is_null(text)) return 0;
  // In YAML, 010 is 8 and 0x10 is 16.
  if (const Json typed = plain_value(text); typed.is_number_integer()) return typed.get<double>();
  const std::optional<double> value = python_number(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

}  // namespace

bool is_known_key(const std::string& key) {
  const std::string top = key.substr(0, key.find('.'));
  return !top.empty() && is_one_of(top, known_keys());
}

void require_known_key(const std::string& key) {
  if (is_known_key(key)) return;
  fail("'{}' is not a MaxText setting.{} Correct or remove it.", key,
       suggestion(key, known_keys()));
}

Overrides parse_overrides(const Strings& words) {
  Overrides overrides;
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos) fail("'{}' is not a setting. Write it as key=value.", word);
    const std::string key = word.substr(0, equals);
    require_known_key(key);
    const std::string& value = overrides[key] = unquote(word.substr(equals + 1));
    // Older versions had these at the top, where they would now be ignored.
    const Declaration* moved = find_declaration("lora." + key);
    if (moved != nullptr && find_declaration(key) == nullptr && lowercase(value) != moved->fallback)
      fail("'{}' is not a MaxText setting. Did you mean {}?", key, moved->key);
  }
  return overrides;
}

std::string format_overrides(const Overrides& overrides) {
  Strings words;
  for (const auto& [key, value] : overrides)
    words.push_back(fmt::format("{}={}", key, shell_quote(value)));
  return join(words, " ");
}

const Strings& Settings::keys() {
  static const Strings keys = [] {
    Strings all = embedded_words("read_keys.txt");
    std::sort(all.begin(), all.end());
    all.erase(std::unique(all.begin(), all.end()), all.end());
    return all;
  }();
  return keys;
}

Settings Settings::with(const Overrides& overrides) const {
  Settings result = *this;
  for (const auto& [key, value] : overrides) result.values_[key] = value;
  return result;
}

bool Settings::is_read(const std::string& key) {
  return std::binary_search(keys().begin(), keys().end(), key);
}

const std::string& Settings::spelling(const std::string& key) const {
  for (const Overrides* values : {&values_, &defaults()}) {
    if (const auto found = values->find(key); found != values->end()) return found->second;
  }
  throw std::logic_error("MaxText has no setting " + key);
}

std::string Settings::text(const std::string& key) const { return unquote(spelling(key)); }

bool Settings::flag(const std::string& key) const {
  const std::optional<bool> value = to_flag(text(key));
  if (!value) fail("{}={} must be true or false.", key, text(key));
  return *value;
}

double Settings::number(const std::string& key) const {
  const std::optional<double> value = to_number(text(key));
  if (!value || (is_null(text(key)) && !may_be_null(key)))
    fail("{}={} must be a number.", key, text(key));
  return *value;
}

int64_t Settings::integer(const std::string& key) const {
  const double value = number(key);
  if (value != std::floor(value) || std::abs(value) > kLargestInteger) {
    fail("{}={} must be a whole number below 2^31.", key, text(key));
  }
  return static_cast<int64_t>(value);
}

int64_t Settings::positive(const std::string& key) const {
  const int64_t value = integer(key);
  if (value < 1) fail("{}={} must be at least 1.", key, text(key));
  return value;
}

Strings Settings::list(const std::string& key) const {
  const YAML::Node node = parse_yaml(spelling(key), key);
  if (!node.IsSequence()) fail("{}={} must be a list, such as [a,b].", key, text(key));
  Strings items;
  for (const auto& item : node) items.push_back(yaml_text(item));
  return items;
}

std::vector<std::pair<std::string, Strings>> Settings::rules(const std::string& key) const {
  const YAML::Node list = parse_yaml(spelling(key), key);
  std::vector<std::pair<std::string, Strings>> rules;
  for (size_t i = 0; !list.IsSequence() || i < list.size(); ++i) {
    if (!list.IsSequence() || !list[i].IsSequence() || list[i].size() != 2) {
      fail("{} must be a list of pairs, such as [[embed,[fsdp]],[mlp,tensor]].", key);
    }
    const YAML::Node axes = list[i][1];
    rules.push_back({yaml_text(list[i][0]), {}});
    if (axes.IsScalar()) rules.back().second.push_back(axes.Scalar());
    for (size_t k = 0; axes.IsSequence() && k < axes.size(); ++k)
      rules.back().second.push_back(yaml_text(axes[k]));
  }
  return rules;
}

bool Settings::equals(const std::string& key, const std::string& value) const {
  if (value == spelling(key)) return true;
  const Settings other = Settings().with({{key, value}});
  const std::string& kind = defaults().at(key);
  if (kind == "true" || kind == "false") return flag(key) == other.flag(key);
  const bool is_list = spelling(key).starts_with('[') || value.starts_with('[');
  const Declaration* declared = find_declaration(key);
  const std::string_view type = declared != nullptr ? declared->type : "";
  if (is_list && contains(type, "list") && !kind.starts_with('[')) {
    return replace_all(text(key), " ", "") == replace_all(value, " ", "");
  }
  if (to_number(kind) && (contains(type, "int") || contains(type, "float")))
    return number(key) == other.number(key);
  if (kind.starts_with('[')) return list(key) == other.list(key);
  return text(key) == other.text(key);
}

std::string format_setting(bool value) { return value ? "true" : "false"; }
std::string format_setting(int64_t value) { return std::to_string(value); }
std::string format_setting(double value) { return fmt::format("{}", value); }

}  // namespace tensorferry
