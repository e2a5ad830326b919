#pragma once

#include "identify/identify.h"
#include "report/finding.h"

namespace tensorferry {

// A checkpoint under examination. `known.model` is what its tensors are, as MaxText or transformers
// would run them; `causes` says where that differs from what was expected of it.
struct Subject {
  KnownModel known;
  Basis basis = Basis::kStated;
  std::string expected_name;
  std::vector<Finding> causes;
  Settings run;     // Batch, length, mesh and dtypes.
  Strings assumed;  // The settings that nothing vouches for, and the same in words.
  std::string assumption;

  const WeightTree& tree() const { return known.tree; }
  const Architecture& architecture() const { return known.model.architecture; }
};

// `other`, if given, lends its settings to a MaxText tree that has none.
Subject examine(ModelSource source, const Subject* other, Notes& notes);

// A model with no checkpoint: its tensors have the blueprint's shapes and no data.
Subject from_blueprint(const ModelRequest& request);

// The settings that a request names, in the layout that it asks for.
Settings requested_settings(const ModelRequest& request);

}  // namespace tensorferry
