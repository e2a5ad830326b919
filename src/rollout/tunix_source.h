#pragma once

#include "identify/model_source.h"
#include "rollout/source.h"

namespace tensorferry {

// A whole model of Tunix's own, or the base of a Tunix adapter with that adapter merged into it.
// Samplers get what they would from its unscanned import into MaxText.
RolloutSource source_from_tunix(ModelSource opened, Sampler sampler, Notes& notes);

}  // namespace tensorferry
