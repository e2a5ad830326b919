#pragma once

#include "config/settings/maxtext_version.h"
#include "model/model.h"

namespace tensorferry {

// Where versions of MaxText lay one model out differently.

// Whether only release 0.2.7 has this model's family, its name or its flat experts.
bool needs_release(const Model& model);
// Whether this model's tree is another in each version.
bool depends_on_version(const Model& model);
// Of a model whose tree is.
MaxTextVersion version_of_layout(const Model& model);
void lay_out_for(MaxTextVersion version, Model& model);

}  // namespace tensorferry
