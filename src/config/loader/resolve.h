#pragma once

// This folder does what MaxText's own loader does. It merges config files, the model's file,
// arguments and M_ variables in MaxText's order, checks them against the schema, and computes the
// derived values. It remembers where each value came from.

#include <set>

#include "config/loader/sources.h"
#include "config/settings/settings.h"

namespace tensorferry {

// Every setting of a run, as the trainer will see it, and where each came from.
class Config {
 public:
  Trainer trainer = Trainer::kPretrain;
  Release release;
  Settings values;  // A member of a section is named like lora.lora_rank.
  std::map<std::string, std::string> origins;  // A file, "argument", "M_STEPS" and so on.
  std::set<std::string> chosen;                // What the user set, rather than MaxText's files.
  // Null where nothing states them, and the mesh's axes are all there is to go by.
  std::optional<int64_t> devices;

  // Null for a key that this version lacks.
  const Json& operator[](const std::string& key) const { return values[key]; }
  // Anything but a number is 0, and so is a key that this version lacks.
  double number(const std::string& key) const;
  int64_t integer(const std::string& key) const;
  // `key=value`, fit to print.
  std::string show(const std::string& key) const;
  // The values for building models and meshes. Their sharding rules are final.
  Settings settings() const;

  // Sets a key that MaxText computes, if this version has it.
  void derive(const std::string& key, Json value);
};

// As MaxText's loader does. It refuses conflicts, unknown keys and wrong types; what is wrong only
// in combination is left to broken_constraints.
Config resolve(const ConfigRequest& request, std::optional<int64_t> devices, Notes& notes);

// The mesh axes of the first rule for a logical axis.
Strings first_rule(const Config& config, const std::string& logical);

// What only 0.2.7 and later compute, after the rest.
void derive_release_values(Config& config);

// Sizes, batches, pipeline stages and remat lists.
void derive_values(Config& config);

}  // namespace tensorferry
