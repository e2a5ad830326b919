#pragma once

#include "weight_tree/known_model.h"

namespace tensorferry {

// The MaxText model for a Hugging Face one: the named preset, or else the nearest, with overrides
// for what differs. Its architecture stays that of config.json. Behaviour that MaxText cannot
// reproduce is refused, or, once the user names a model or a setting, warned about.
Model choose_maxtext_model(Architecture architecture, const ModelRequest& request, Notes& notes);

// The same choice with no model named, and no complaints.
Model nearest_maxtext_model(const Architecture& architecture, const ModelRequest& request);

// Where what MaxText computes differs from `wanted`. Padding and a folded scale do not count.
std::vector<Difference> lost_behaviour(const Architecture& wanted, const Model& model);

// For a model whose queries carry the scale, which can then be any.
void take_query_scalar(const Architecture& from, Architecture& to);

}  // namespace tensorferry
