#pragma once

#include "checks/finding.h"
#include "models/identify.h"

namespace tensorferry {

// Where a checkpoint's settings came from.
enum class Basis : uint8_t {
  kStated,    // Its config.json, its record, the user, or the one preset that fits.
  kBorrowed,  // The reference's config.json, as an import would read it.
  kShapes,    // Its shapes alone, which do not give its behaviour.
  kNone,      // It is no model that we know.
};

// A checkpoint under examination. `known.model` is what its tensors are, as MaxText or transformers
// would run them; `causes` says where that differs from what was expected of it.
struct Subject {
  KnownModel known;
  Basis basis = Basis::kStated;
  std::string expected_name;
  std::vector<Finding> causes;
  Settings run;  // Batch, length, mesh and dtypes.

  const WeightTree& tree() const { return known.tree; }
  const Architecture& architecture() const { return known.model.architecture; }
};

// `other`, if given, lends its settings to a MaxText tree that has none.
Subject examine(WeightTree tree, const ModelRequest& request, const Subject* other);

// A model with no checkpoint: its tensors have the blueprint's shapes and no data.
Subject imagine(const ModelRequest& request);

// The settings that a request names, in the layout that it asks for.
Settings requested_settings(const ModelRequest& request);

}  // namespace tensorferry
