#include "config/loader/source_values.h"

#include "config/settings/value.h"
#include "config/settings/yaml.h"

namespace tensorferry {
namespace {

constexpr int kMaxKeyDepth = 32;
constexpr int kMaxReferences = 10'000;

class Interpolator {
 public:
  Interpolator(const Json& root, const Environment& environment)
      : root_(root), environment_(environment) {}

  Json fill(const Json& value, const std::string& key, int depth) {
    // References can make a short file endless.
    size_ += 1 + (value.is_string() ? std::ssize(value.get_ref<const std::string&>()) : 0);
    if (size_ > 2 * kMaxSettingsBytes) fail("{} is too large once it is filled in.", key);
    if (value.is_string()) return fill_text(value, key, depth);
    Json filled = value;
    if (!value.is_structured()) return filled;
    for (Json& item : filled) item = fill(item, key, depth);
    return filled;
  }

 private:
  Json look_up(const std::string& name, const std::string& key, int depth) {
    if (depth > kMaxKeyDepth || ++references_ > kMaxReferences)
      fail("{} refers to itself, or to too much, through ${{{}}}. Break the chain.", key, name);
    if (!name.starts_with("oc.env:")) {
      const Json* value = find_value(root_, name);
      if (value == nullptr) fail("{} refers to ${{{}}}, which is not set. Set it.", key, name);
      return is_secret(name) && !is_secret(key) ? Json("(hidden)") : fill(*value, key, depth + 1);
    }
    const size_t comma = name.find(',');
    const std::string variable = name.substr(0, comma).substr(name.find(':') + 1);
    if (environment_.contains(variable)) return environment_.at(variable);
    if (comma == std::string::npos) fail("{} needs the variable {}. Set it.", key, variable);
    const Json otherwise = parse_value(name.substr(comma + 1), key);
    return otherwise.is_null() ? otherwise : Json(value_text(otherwise));
  }

  Json fill_text(std::string text, const std::string& key, int depth) {
    for (size_t at = text.find("${"); at != std::string::npos; at = text.find("${", at)) {
      if (at > 0 && text[at - 1] == '\\') {
        text.erase(at - 1, 1);
        continue;
      }
      const size_t end = text.find('}', at);
      if (end == std::string::npos) fail("{} has a ${{ that is never closed. Write \\${{.", key);
      Json value = look_up(text.substr(at + 2, end - at - 2), key, depth);
      if (at == 0 && end + 1 == text.size()) return value;
      const std::string part = value_text(value);
      text.replace(at, end + 1 - at, part);
      at += part.size();
    }
    return text;
  }

  const Json& root_;
  const Environment& environment_;
  int references_ = 0;
  int64_t size_ = 0;
};

}  // namespace

SettingsSource read_settings_file(const Path& file) {
  Json values = parse_value(yaml_file_text(read_file(file, kMaxSettingsBytes), file), file);
  if (values.is_null()) values = Json::object();
  if (!values.is_object()) fail("{} must hold `key: value` lines.", file.string());
  return {std::move(values), file.string(), file};
}

SettingsSource read_arguments(const Strings& words) {
  SettingsSource source{.name = "argument"};
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos) fail("'{}' is not a setting. Write it as key=value.", word);
    const std::string key = word.substr(0, equals);
    put(source.values, key, parse_value(word.substr(equals + 1), "the value of " + key));
  }
  return source;
}

void put(Json& values, const std::string& key, Json value) {
  Json* place = &values;
  const Strings path = contains(key, ".") ? split(key, '.') : Strings{key};
  if (path.size() > kMaxKeyDepth) fail("the setting {} is nested too deeply.", key);
  for (const std::string& name : path) {
    if (!place->is_object()) *place = Json::object();
    place = &(*place)[name];
  }
  if (place->is_object() && value.is_object()) {
    merge(*place, value);
  } else {
    *place = std::move(value);
  }
}

const Json* find_value(const Json& values, const std::string& key) {
  const size_t dot = key.find('.');
  const auto found = values.find(key.substr(0, dot));
  if (found == values.end()) return nullptr;
  return dot == std::string::npos ? &*found : find_value(*found, key.substr(dot + 1));
}

std::map<std::string, Json> flatten(const Json& values) {
  std::map<std::string, Json> flat;
  for (const auto& item : values.items()) {
    if (!item.value().is_object() || item.value().empty()) {
      flat[item.key()] = item.value();
      continue;
    }
    for (auto& [key, value] : flatten(item.value()))
      flat[item.key() + "." + key] = std::move(value);
  }
  return flat;
}

void merge(Json& values, const Json& over) {
  for (const auto& item : over.items()) {
    Json& place = values[item.key()];
    if (place.is_object() && item.value().is_object()) {
      merge(place, item.value());
    } else {
      place = item.value();
    }
  }
}

void interpolate(Json& values, const Environment& environment) {
  const Json written = values;
  Interpolator interpolator(written, environment);
  for (const auto& item : written.items())
    values[item.key()] = interpolator.fill(item.value(), item.key(), 0);
}

}  // namespace tensorferry
