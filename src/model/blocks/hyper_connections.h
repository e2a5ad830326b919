#pragma once

#include "model/module.h"

namespace tensorferry {

// Mixes the residual streams before a block, and spreads its output over them after.
void add_hyper_connections(const Module& module);

}  // namespace tensorferry
