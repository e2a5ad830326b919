#pragma once

#include "identify/identify.h"

namespace tensorferry {

// Tunix saves nothing about a model but its weights. The architecture is that of the record's or
// the base's config.json, or else it follows from MaxText's settings as for a MaxText tree.
Identity identify_tunix(ModelSource source, Purpose purpose, Notes& notes,
                        const KnownModel* reference);

// Where Tunix's code computes otherwise than `architecture`, in words. Empty if it does not.
std::string tunix_disagreement(const Architecture& architecture);

}  // namespace tensorferry
