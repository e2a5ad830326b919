#pragma once

#include "convert/options.h"
#include "formats/orbax/writer.h"
#include "identify/identify.h"

namespace tensorferry {

// Turns the plan of the weights into that of the whole state, under its stored names, and gives the
// output its step. The weights must be cut into `orbax.chunks`, and named by their paths in
// `target`.
void carry_train_state(const Identity& source, const Model& target, const ConvertOptions& options,
                       Output& output, OrbaxOptions& orbax, Notes& notes);

// The arguments that make MaxText resume from that output.
Overrides resume_arguments(const Output& output, const OrbaxOptions& orbax, Notes& notes);

}  // namespace tensorferry
