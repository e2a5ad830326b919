#pragma once

#include "convert/output.h"

namespace tensorferry {

// One step of Tunix's own model, as its CheckpointManager restores it.
Output tunix_output(ModelSource source, const ConvertOptions& options, Notes& notes);

}  // namespace tensorferry
