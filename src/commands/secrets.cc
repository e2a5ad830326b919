#include "commands/secrets.h"

#include "base/text.h"
#include "config/settings/value.h"
#include "storage/hub/hub.h"

namespace tensorferry {

bool names_token(const std::string& key) {
  return !contains(key, "/") &&
         (is_secret(lowercase(key)) || key.ends_with("-token") || contains(key, "access_tok"));
}

void withhold_token(std::string& word) {
  const size_t equals = word.find('=');
  const std::string key = word.substr(0, equals);
  if (equals == std::string::npos || !names_token(key)) return;
  const std::string value = word.substr(equals + 1);
  if (key == "hf_access_token" && !is_one_of(lowercase(value), {"none", "null", "''", "\"\""}))
    given_hub_token() = value;
  word = key + "=(hidden)";
}

}  // namespace tensorferry
