#include "model_files/special_tokens.h"

#include <algorithm>

#include "base/json.h"

namespace tensorferry {
namespace {

constexpr const char* kAddedTokensKey = "added_tokens_decoder";

Json object_in(const Path& file) {
  return is_file(file) ? parse_json_object(read_file(file), file.native()) : Json::object();
}

// Older files have the special tokens apart, and they then take precedence.
Json tokenizer_settings(const Path& folder) {
  Json config = object_in(folder / kTokenizerConfigFile);
  if (!config.contains(kAddedTokensKey))
    config.update(object_in(folder / "special_tokens_map.json"));
  return config;
}

// A token is its text, or an object with that as its content.
const Json& content_of(const Json& token) {
  return token.is_object() ? member(token, "content") : token;
}

std::map<std::string, Json> named_tokens(const Json& config) {
  std::map<std::string, Json> all;
  for (const Json* place : {&config, &member(config, "extra_special_tokens"),
                            &member(config, "model_specific_special_tokens")}) {
    if (!place->is_object()) continue;
    for (const auto& [name, token] : place->items()) {
      if (name.ends_with("_token") && content_of(token).is_string()) all[name] = token;
    }
  }
  return all;
}

}  // namespace

std::map<std::string, std::string> special_tokens(const Path& folder) {
  std::map<std::string, std::string> all;
  for (const auto& [name, token] : named_tokens(tokenizer_settings(folder)))
    all[name] = content_of(token);
  return all;
}

Json added_tokens(const Path& folder) {
  const Json config = tokenizer_settings(folder);
  Json all = Json::array();
  const auto add = [&](const Json& token) {
    if (!content_of(token).is_string()) return;
    Json& entry = all.emplace_back(Json{{"content", content_of(token)}, {"special", true}});
    for (const char* flag : {"single_word", "lstrip", "rstrip", "normalized", "special"}) {
      const Json& stated = member(token, flag);
      entry[flag] = stated.is_boolean() ? stated : Json(entry.contains(flag));
    }
  };
  // New ones are numbered as they come.
  const Json& numbered = member(config, kAddedTokensKey);
  Strings ids;
  for (const auto& item : numbered.items()) ids.push_back(item.key());
  std::ranges::sort(ids, natural_less);
  for (const std::string& id : ids) add(member(numbered, id));
  for (const auto& [name, token] : named_tokens(config)) add(token);
  for (const char* list : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const Json& token : member(config, list)) add(token);
  }
  return all;
}

}  // namespace tensorferry
