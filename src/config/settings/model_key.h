#pragma once

#include <algorithm>
#include <string>

#include "config/settings/settings.h"

namespace tensorferry {

// A setting that bears on a model, written as "head_dim"_key. Naming one anywhere in the program
// adds it to `Settings::keys()`, which are the settings that are taken from a user or a run and
// recorded with a checkpoint. The model layer can read and write no others, so none is forgotten.
class ModelKey {
 public:
  template <size_t kSize>
  struct Literal {
    constexpr Literal(const char (&given)[kSize]) { std::copy_n(given, kSize, text); }
    char text[kSize] = {};
  };

  template <Literal kName>
  static ModelKey named() {
    static_cast<void>(kIsListed<kName>);
    return ModelKey(kName.text);
  }

  const char* name() const { return name_; }
  static const Strings& all() { return listed(); }

 private:
  explicit ModelKey(const char* name) : name_(name) {}
  static Strings& listed();

  // It is initialised as the program starts, whether or not the code that names the key ever runs.
  template <Literal kName>
  static inline const bool kIsListed = (listed().emplace_back(kName.text), true);

  const char* name_;
};

template <ModelKey::Literal kName>
ModelKey operator""_key() {
  return ModelKey::named<kName>();
}

// Settings of one run, which say nothing about the weights and are not recorded with them.
bool is_run_key(const std::string& key);

// The settings as the model layer reads them. It keeps a reference.
class ModelSettings {
 public:
  ModelSettings(const Settings& settings) : settings_(settings) {}

  std::string text(ModelKey key) const { return settings_.text(key.name()); }
  bool flag(ModelKey key) const { return settings_.flag(key.name()); }
  double number(ModelKey key) const { return settings_.number(key.name()); }
  int64_t integer(ModelKey key) const { return settings_.integer(key.name()); }
  int64_t positive(ModelKey key) const { return settings_.positive(key.name()); }
  Strings list(ModelKey key) const { return settings_.list(key.name()); }
  // A number of which MaxText takes anything below 1 for none.
  int64_t count(ModelKey key) const { return std::max<int64_t>(0, integer(key)); }
  bool is_default(ModelKey key) const;
  // As "key=value".
  std::string stated(ModelKey key) const { return key.name() + ("=" + text(key)); }

 private:
  const Settings& settings_;
};

// The settings as the model layer writes them.
class SettingsWriter {
 public:
  void set(ModelKey key, std::string text) { values_[key.name()] = std::move(text); }
  void set(ModelKey key, const char* text) { set(key, std::string(text)); }
  void set(ModelKey key, bool value) { set(key, format_setting(value)); }
  void set(ModelKey key, int64_t value) { set(key, format_setting(value)); }
  void set(ModelKey key, double value) { set(key, format_setting(value)); }
  void set(ModelKey key, const std::vector<int64_t>& numbers);
  void erase(ModelKey key) { values_.erase(key.name()); }
  const Overrides& values() const { return values_; }

 private:
  Overrides values_;
};

}  // namespace tensorferry
