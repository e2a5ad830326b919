#pragma once

// This folder reads the settings of both frameworks, and knows no model. This header is for Hugging
// Face's config.json. MaxText's settings are held by settings/, and loader/ gathers them from
// files, arguments and variables.

#include <memory>
#include <string>

#include "base/json_fwd.h"
#include "base/text.h"
#include "storage/file.h"

namespace tensorferry {

inline constexpr const char* kHfConfigFile = "config.json";

// A config.json, or an object inside one, read by type.
class HfConfig {
 public:
  HfConfig(Json json, std::string origin);
  static HfConfig read(const Path& file);

  const Json& json() const { return *json_; }
  const std::string& origin() const { return origin_; }

  // Empty if there is no such object.
  HfConfig child(const std::string& key) const;

  // Present, and not null.
  bool has(const std::string& key) const;
  std::string text(const std::string& key, const std::string& otherwise = "") const;
  bool flag(const std::string& key, bool otherwise = false) const;
  double number(const std::string& key) const;
  double number(const std::string& key, double otherwise) const;
  int64_t positive(const std::string& key) const;
  int64_t positive(const std::string& key, int64_t otherwise) const;
  Strings list(const std::string& key) const;

 private:
  [[noreturn]] void refuse(const std::string& key, std::string_view expected) const;

  std::shared_ptr<const Json> json_;
  std::string origin_;
};

}  // namespace tensorferry
