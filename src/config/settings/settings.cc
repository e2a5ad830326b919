#include "config/settings/settings.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/json.h"
#include "config/settings/builtin.h"
#include "config/settings/model_key.h"
#include "config/settings/schema.h"
#include "config/settings/setting.h"
#include "config/settings/value.h"

namespace tensorferry {
namespace {

// No real size comes near, and products of two stay far from overflow.
constexpr double kLargestInteger = 0x1p31;

// What a training run starts from: base.yml, and the declared default of a key that it lacks.
const Settings& defaults() {
  static const Settings values = [] {
    Overrides all = builtin_file("base.yml").value_or(Overrides{});
    all.merge(builtin_file("base.yml", MaxTextVersion::k0_2_7).value_or(Overrides{}));
    for (const Declaration& entry : declarations())
      all.try_emplace(std::string(entry.key), entry.fallback);
    return Settings().with(all);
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

bool is_before(const std::shared_ptr<const Setting>& setting, const std::string& key) {
  return setting->key() < key;
}

bool may_be_null(const std::string& key) {
  const Declaration* declared = find_declaration(key);
  return declared == nullptr || coerce(nullptr, declared->type) || defaults()[key].is_null();
}

// Like pydantic, this takes a number in quotes too.
std::optional<double> to_number(const Json& value) {
  if (value.is_null()) return 0;
  std::optional<double> number;
  if (value.is_number()) number = value.get<double>();
  if (value.is_string()) number = python_number(value);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

Strings texts_of(const Json& list) {
  Strings texts;
  for (const Json& item : list) texts.push_back(value_text(item));
  return texts;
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
    Strings all = ModelKey::all();
    for (const Declaration& entry : declarations()) {
      if (const std::string key(entry.key); is_run_key(key)) all.push_back(key);
    }
    std::sort(all.begin(), all.end());
    all.erase(std::unique(all.begin(), all.end()), all.end());
    return all;
  }();
  return keys;
}

Settings Settings::with(const Overrides& overrides) const {
  Settings result;
  result.own_.reserve(own_.size() + overrides.size());
  // Both are sorted by key, so one pass merges them.
  auto old = own_.begin();
  for (const auto& [key, spelling] : overrides) {
    while (old != own_.end() && is_before(*old, key)) result.own_.push_back(*old++);
    if (old != own_.end() && (*old)->key() == key) ++old;
    result.own_.push_back(Setting::spelled(key, spelling));
  }
  result.own_.insert(result.own_.end(), old, own_.end());
  return result;
}

bool Settings::is_read(const std::string& key) {
  return std::binary_search(keys().begin(), keys().end(), key);
}

const Setting* Settings::find(const std::string& key) const {
  const auto found = std::lower_bound(own_.begin(), own_.end(), key, is_before);
  return found != own_.end() && (*found)->key() == key ? found->get() : nullptr;
}

const Setting& Settings::or_default(const std::string& key) const {
  for (const Settings* settings : {this, &defaults()}) {
    if (const Setting* found = settings->find(key)) return *found;
  }
  throw std::logic_error("MaxText has no setting " + key);
}

void Settings::set(const std::string& key, Json value) {
  std::shared_ptr<const Setting> setting = Setting::valued(key, std::move(value));
  const auto place = std::lower_bound(own_.begin(), own_.end(), key, is_before);
  if (place != own_.end() && (*place)->key() == key) {
    *place = std::move(setting);
  } else {
    own_.insert(place, std::move(setting));
  }
}

Strings Settings::own_keys() const {
  Strings all;
  for (const auto& setting : own_) all.push_back(setting->key());
  return all;
}

const Json& Settings::operator[](const std::string& key) const {
  static const Json null;
  const Setting* found = find(key);
  return found != nullptr ? found->value() : null;
}

const std::string& Settings::spelling(const std::string& key) const {
  return or_default(key).spelling();
}

std::string Settings::text(const std::string& key) const { return or_default(key).text(); }

bool Settings::flag(const std::string& key) const {
  const Json& value = or_default(key).value();
  if (value.is_boolean()) return value;
  const std::optional<Json> taken = coerce(trimmed(text(key)), "bool");
  if (!taken) fail("{}={} must be true or false.", key, text(key));
  return *taken;
}

double Settings::number(const std::string& key) const {
  const Json& value = or_default(key).value();
  const std::optional<double> number = to_number(value);
  if (!number || (value.is_null() && !may_be_null(key)))
    fail("{}={} must be a number.", key, text(key));
  return *number;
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
  const Json& value = or_default(key).value();
  if (!value.is_array()) fail("{}={} must be a list, such as [a,b].", key, text(key));
  return texts_of(value);
}

std::vector<std::pair<std::string, Strings>> Settings::rules(const std::string& key) const {
  const Json& list = or_default(key).value();
  if (!is_list_of_pairs(list))
    fail("{} must be a list of pairs, such as [[embed,[fsdp]],[mlp,tensor]].", key);
  std::vector<std::pair<std::string, Strings>> rules;
  for (const Json& rule : list) rules.emplace_back(value_text(rule[0]), texts_of(rule[1]));
  return rules;
}

bool Settings::equals(const std::string& key, const std::string& value) const {
  if (value == spelling(key)) return true;
  const Settings other = Settings().with({{key, value}});
  const Json& usual = defaults()[key];
  if (usual.is_boolean()) return flag(key) == other.flag(key);
  if (usual.is_array()) return list(key) == other.list(key);
  const Declaration* declared = find_declaration(key);
  const auto may_be = [&](std::string_view type) {
    return declared != nullptr && tensorferry::contains(declared->type, type);
  };
  if (may_be("list") && (spelling(key).starts_with('[') || value.starts_with('[')))
    return replace_all(text(key), " ", "") == replace_all(value, " ", "");
  if (to_number(usual) && (may_be("int") || may_be("float")))
    return number(key) == other.number(key);
  return text(key) == other.text(key);
}

std::string format_setting(bool value) { return value ? "true" : "false"; }
std::string format_setting(int64_t value) { return std::to_string(value); }
std::string format_setting(double value) { return fmt::format("{}", value); }

}  // namespace tensorferry
