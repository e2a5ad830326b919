#pragma once

#include "model/model.h"

namespace tensorferry {

// Where the value of a setting came from.
enum class Origin : uint8_t {
  kArgument,
  kRun,     // The settings that the run saved.
  kRecord,  // What tensorferry stored with the checkpoint.
  kBase,    // The model that this one was trained from.
  kShapes,
  kReference,  // Assumed to be as in the checkpoint that this one is compared with.
  kPreset,     // Assumed.
};

// As reports spell it.
std::string_view name_of(Origin origin);

// Settings laid over one another, each with its origin.
class TracedSettings {
 public:
  TracedSettings() = default;
  TracedSettings(Settings settings, Origin origin) : values_(std::move(settings)), rest_(origin) {}

  void lay(const Overrides& overrides, Origin origin);
  const Settings& values() const { return values_; }
  Origin origin_of(const std::string& key) const;

 private:
  Settings values_;
  std::map<std::string, Origin> origins_;
  Origin rest_ = Origin::kPreset;
};

// The settings that change what this model computes, and that no shape shows.
Strings behaviour_keys(const Model& model);

}  // namespace tensorferry
