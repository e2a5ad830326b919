#pragma once

#include <atomic>
#include <string>

#include "base/json.h"

namespace tensorferry {

// One setting, as it was spelled and as what it means. It never changes, so every `Settings` that
// is copied from another shares it, on any thread.
class Setting {
 public:
  // The spelling is YAML. It is read on first use, since most settings are never asked for.
  static std::shared_ptr<const Setting> spelled(std::string key, std::string spelling);
  static std::shared_ptr<const Setting> valued(std::string key, Json value);

  const std::string& key() const { return key_; }
  const std::string& spelling() const { return spelling_; }
  // The spelling without its quotes.
  std::string text() const;
  const Json& value() const;

 private:
  std::string key_;
  std::string spelling_;
  mutable Json value_;
  mutable std::atomic<bool> has_value_ = false;
};

std::string unquote(const std::string& text);

}  // namespace tensorferry
