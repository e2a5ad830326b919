#pragma once

#include <map>

#include "base/json.h"
#include "storage/file.h"

namespace tensorferry {

// The settings of one source: a file, or the arguments.
struct SettingsSource {
  Json values = Json::object();
  std::string name;
  Path path;                 // Empty unless it is a file on disk.
  bool is_maxtexts = false;  // One of MaxText's own files, not the user's.
};

SettingsSource read_settings_file(const Path& file);
// From `key=value` words, of which the last duplicate wins.
SettingsSource read_arguments(const Strings& words);

// In these three, the dots of a key lead into nested maps.
void put(Json& values, const std::string& key, Json value);
const Json* find_value(const Json& values, const std::string& key);
std::map<std::string, Json> flatten(const Json& values);

// Maps merge deeply. Anything else, a list too, is replaced.
void merge(Json& values, const Json& over);

// Fills in OmegaConf's ${key} and ${oc.env:NAME,default}.
using Environment = std::map<std::string, std::string>;
void interpolate(Json& values, const Environment& environment);

}  // namespace tensorferry
