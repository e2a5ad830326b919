#include "config/hf_config.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/json.h"
#include "config/settings/schema.h"

namespace tensorferry {
namespace {

bool has_ending(std::string_view key, std::initializer_list<std::string_view> endings) {
  return std::any_of(endings.begin(), endings.end(),
                     [&](std::string_view ending) { return key.ends_with(ending); });
}

// By the naming habits of transformers. Null for any other key, whose text may be meant as text.
const char* type_of_member(std::string_view key) {
  if (key.starts_with("num_") || key.starts_with("n_") ||
      has_ending(key, {"_token_id", "_index", "_size", "_dim", "_layers", "_embeddings", "_window",
                       "_pattern", "_step", "_experts", "_rank", "_per_image", "_tp", "_length",
                       "_tokens", "top_k"}))
    return "int";
  if (has_ending(key, {"_eps", "_epsilon", "_theta", "_dropout", "_range", "factor", "_coef",
                       "_softcapping", "_scalar", "_limit", "_penalty", "temperature", "top_p"}))
    return "float";
  const bool is_switch = key.starts_with("use_") || key.starts_with("tie_") ||
                         key.starts_with("do_") || has_ending(key, {"_bias", "_logits", "_prob"});
  return is_switch ? "bool" : nullptr;
}

// Gives "true", "4096" and 4096.0 the types that they mean. Members that we only pass on need it
// too, since transformers checks their types when it loads an export.
void restore_types(Json& value, const std::string& key) {
  if (value.is_structured()) {
    for (const auto& item : value.items())
      restore_types(item.value(), value.is_object() ? item.key() : key);
    return;
  }
  const char* type = type_of_member(key);
  if (type == nullptr) return;
  if (value.is_string()) {
    const std::string text = lowercase(value.get<std::string>());
    const Json meant = text.find_first_of("[{") == std::string::npos
                           ? Json::parse(text, nullptr, /*allow_exceptions=*/false)
                           : Json();
    if (meant.is_number() || meant.is_boolean()) value = meant;
  }
  if (type == std::string_view("int") && value.is_number_float())
    value = coerce(value, type).value_or(value);
}

}  // namespace

HfConfig::HfConfig(Json json, std::string origin)
    : json_(std::make_shared<Json>(std::move(json))), origin_(std::move(origin)) {}

HfConfig HfConfig::read(const Path& file) {
  if (!is_present(file)) {
    fail("{} is missing. Put the model's {} beside its weights.", file.string(), kHfConfigFile);
  }
  Json json = parse_json_object(read_file(file), file.string());
  restore_types(json, "");
  return {std::move(json), file};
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
