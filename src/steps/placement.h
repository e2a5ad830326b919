#pragma once

// This folder holds the two ways in which a weight can differ between frameworks. A `Placement`
// says where its elements lie in a tensor, and a `Fold` is a constant that MaxText keeps inside it.
// Both know their inverse, so one description serves import and export.

#include <tensorferry/move.h>

#include "base/shape.h"
