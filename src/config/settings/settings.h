#pragma once

// This folder is the one store of MaxText's settings. Each setting keeps the spelling that it was
// given in, for records and printed arguments, beside its typed value. MaxText's schema, defaults
// and preset files are compiled in.

#include <tensorferry/model_request.h>

#include <cstdint>
#include <map>
#include <string>

#include "base/text.h"

namespace tensorferry {

inline constexpr const char* kAxisRulesKey = "logical_axis_rules";

bool is_known_key(const std::string& key);
void require_known_key(const std::string& key);

// Overrides laid over MaxText's defaults, read by type.
class Settings {
 public:
  Settings with(const Overrides& overrides) const;

  // Any key can be read. These are the ones that bear on a checkpoint: data/read_keys.txt.
  static bool is_read(const std::string& key);
  static const Strings& keys();

  const std::string& spelling(const std::string& key) const;
  std::string text(const std::string& key) const;
  bool flag(const std::string& key) const;
  // A null is 0.
  double number(const std::string& key) const;
  int64_t integer(const std::string& key) const;
  int64_t positive(const std::string& key) const;
  Strings list(const std::string& key) const;
  // A list of [name, axis or axes] pairs, as logical_axis_rules is.
  std::vector<std::pair<std::string, Strings>> rules(const std::string& key) const;

  // By meaning, so that 1e4 equals 10_000.
  bool equals(const std::string& key, const std::string& value) const;

 private:
  Overrides values_;  // Only what was laid over the defaults.
};

std::string format_setting(bool value);
std::string format_setting(int64_t value);
std::string format_setting(double value);

}  // namespace tensorferry
