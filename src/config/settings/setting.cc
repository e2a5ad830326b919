#include "config/settings/setting.h"

#include <mutex>

#include "config/settings/value.h"

namespace tensorferry {
namespace {

// Unlike in a whole file, text such as `a: b` or `#1` is only text, and None is null.
Json value_of_spelling(const Setting& setting) {
  const std::string text = setting.text();
  if (is_one_of(lowercase(text), {"none", "null", "~"})) return nullptr;
  if (text.empty() || text != setting.spelling()) return text;
  const std::string bare = trimmed(text);
  const bool is_collection =
      bare.starts_with('[') || bare.starts_with('{') || bare.starts_with("- ");
  return is_collection ? parse_value(text, setting.key()) : plain_value(text);
}

}  // namespace

std::shared_ptr<const Setting> Setting::spelled(std::string key, std::string spelling) {
  const auto setting = std::make_shared<Setting>();
  setting->key_ = std::move(key);
  setting->spelling_ = std::move(spelling);
  return setting;
}

std::shared_ptr<const Setting> Setting::valued(std::string key, Json value) {
  const auto setting = std::make_shared<Setting>();
  setting->key_ = std::move(key);
  setting->spelling_ = value_text(value);
  setting->value_ = std::move(value);
  setting->has_value_ = true;
  return setting;
}

std::string Setting::text() const { return unquote(spelling_); }

const Json& Setting::value() const {
  if (has_value_) return value_;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (!has_value_) value_ = value_of_spelling(*this);
  has_value_ = true;
  return value_;
}

std::string unquote(const std::string& text) {
  const bool quoted =
      text.size() > 1 && (text[0] == '"' || text[0] == '\'') && text.back() == text[0];
  return quoted ? text.substr(1, text.size() - 2) : text;
}

}  // namespace tensorferry
