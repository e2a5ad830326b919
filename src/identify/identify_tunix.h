#pragma once

#include "identify/identify.h"

namespace tensorferry {

// Tunix saves nothing about a model but its weights. The architecture is that of the record's or
// the base's config.json, or else it follows from MaxText's settings as for a MaxText tree.
Identity identify_tunix(ModelSource source, Purpose purpose, Notes& notes,
                        const KnownModel* reference);

// Whether Tunix trained factors on this source, which may be of any side.
bool has_tunix_adapter(const ModelSource& source);

// Gives the identity the behaviour that Tunix's code has, since that is what a run's weights have
// learnt. An import is still the model that was imported, except to whoever runs it.
void settle_tunix_behaviour(Identity& identity, const ModelRequest& request, Purpose purpose,
                            bool is_import, Notes& notes);

// Where Tunix's code computes otherwise than `architecture`, in words. Empty if it does not.
std::string tunix_disagreement(const Architecture& architecture);

}  // namespace tensorferry
