#pragma once

// This folder is the one store of MaxText's settings. Each setting keeps the spelling that it was
// given in, for records and printed arguments, beside its typed value. MaxText's schema, defaults
// and preset files are compiled in.

#include <tensorferry/model_request.h>

#include <cstdint>
#include <memory>
#include <string>

#include "base/json_fwd.h"
#include "base/text.h"

namespace tensorferry {

inline constexpr const char* kAxisRulesKey = "logical_axis_rules";

bool is_known_key(const std::string& key);
void require_known_key(const std::string& key);

class Setting;

// Settings laid over MaxText's defaults, read by type. Copies are cheap.
class Settings {
 public:
  Settings with(const Overrides& overrides) const;

  // Any key can be read. These are the ones that bear on a checkpoint; see model_key.h.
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

  // These see only what was laid over the defaults, as the loader must: another version of MaxText
  // may lack a key.
  void set(const std::string& key, Json value);
  bool contains(const std::string& key) const { return find(key) != nullptr; }
  Strings own_keys() const;
  // Null for a key that is not here.
  const Json& operator[](const std::string& key) const;

 private:
  const Setting* find(const std::string& key) const;
  const Setting& or_default(const std::string& key) const;

  std::vector<std::shared_ptr<const Setting>> own_;  // Sorted by key.
};

std::string format_setting(bool value);
std::string format_setting(int64_t value);
std::string format_setting(double value);

}  // namespace tensorferry
