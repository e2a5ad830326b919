#include "config/hf_config.h"

#include <cmath>
#include <cstdlib>

#include "base/json.h"

namespace tensorferry {

HfConfig::HfConfig(Json json, std::string origin)
    : json_(std::make_shared<Json>(std::move(json))), origin_(std::move(origin)) {}

HfConfig HfConfig::read(const Path& file) {
  if (!is_present(file)) {
    fail("{} is missing. Put the model's {} beside its weights.", file.string(), kHfConfigFile);
  }
  return {parse_json_object(read_file(file), file.string()), file};
}

HfConfig HfConfig::with_defaults(const std::string& defaults) const {
  Json merged = Json::parse(defaults);
  merged.update(*json_);
  return {std::move(merged), origin_};
}

HfConfig HfConfig::child(const std::string& key) const {
  if (!has(key)) return {Json::object(), origin_};
  if (!member(*json_, key).is_object()) refuse(key, "an object");
  return {member(*json_, key), fmt::format("{} ({})", origin_, key)};
}

bool HfConfig::has(const std::string& key) const { return !member(*json_, key).is_null(); }

void HfConfig::refuse(const std::string& key, std::string_view expected) const {
  fail("{}: {} is {}, and must be {}.", origin_, key,
       has(key) ? member(*json_, key).dump() : "missing", expected);
}

std::string HfConfig::text(const std::string& key, const std::string& otherwise) const {
  if (!has(key)) return otherwise;
  if (!member(*json_, key).is_string()) refuse(key, "a string");
  return member(*json_, key);
}

bool HfConfig::flag(const std::string& key, bool otherwise) const {
  if (!has(key)) return otherwise;
  const Json& value = member(*json_, key);
  const std::string word = lowercase(value.is_string() ? text(key) : value.dump());
  if (!is_one_of(word, {"true", "1", "false", "0"})) refuse(key, "true or false");
  return word == "true" || word == "1";
}

double HfConfig::number(const std::string& key) const {
  const Json& value = member(*json_, key);
  if (value.is_number()) return value;
  const std::string digits = value.is_string() ? text(key) : "";
  char* end = nullptr;
  const double parsed = std::strtod(digits.c_str(), &end);
  if (digits.empty() || *end != '\0' || !std::isfinite(parsed)) refuse(key, "a number");
  return parsed;
}

double HfConfig::number(const std::string& key, double otherwise) const {
  return has(key) ? number(key) : otherwise;
}

int64_t HfConfig::positive(const std::string& key) const {
  const double value = number(key);
  if (value < 1 || value > 0x1p31 || value != std::floor(value))
    refuse(key, "a whole number above 0");
  return static_cast<int64_t>(value);
}

int64_t HfConfig::positive(const std::string& key, int64_t otherwise) const {
  return has(key) ? positive(key) : otherwise;
}

Strings HfConfig::list(const std::string& key) const {
  Strings items;
  for (const Json& item : member(*json_, key)) {
    if (!item.is_string()) refuse(key, "a list of strings");
    items.push_back(item);
  }
  return items;
}

}  // namespace tensorferry
