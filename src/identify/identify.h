#pragma once

#include "identify/exact_tensors.h"
#include "identify/expected_settings.h"
#include "identify/identify_hf.h"

// This folder answers "which model is this?" for every command. `open_source` gathers what is saved
// about a checkpoint, and `identify` weighs that against the arguments and the shapes. Each setting
// keeps its origin, so that what rests on an assumption can say so.
namespace tensorferry {

struct Identity : KnownModel {
  Basis basis = Basis::kStated;
  Lineage lineage;
  TracedSettings expected;  // The model's own settings differ from these by the discrepancies.
  std::vector<Discrepancy> discrepancies;
  Strings assumed;  // The settings that change what it computes, and that nothing vouches for.
  std::optional<int64_t> context_length;  // Where it was set, and config.json is not to say.
  bool differs_from_config = false;       // Tunix trained it, and computed otherwise.

  // Why settings were assumed, and their values. Empty if none were.
  std::string assumption() const;
};

inline constexpr const char* kRemedyForAssumption =
    "Give the run's event file or config.yml with --run-config, the model that it was trained from "
    "with --base, or the run's own values as key=value.";

// `reference` lends its settings to a MaxText tree that has none. Unless the purpose is a check,
// the tensors are not yet held to the model.
Identity identify(ModelSource source, Purpose purpose, Notes& notes,
                  const KnownModel* reference = nullptr);

}  // namespace tensorferry
