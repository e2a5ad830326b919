#pragma once

#include "model/module.h"

namespace tensorferry {

// The weights that mix the residual streams before a block, and spread its output over them after.

// MaxText's own mHC, where nothing is converted.
void add_hyper_connections(const Module& module);
// The same beside transformers' module. `block` is Role::kOfAttention or Role::kOfMlp.
void add_hyper_connections(const Module& module, const char* block);
// Hy4's, which MaxText stores as transformers does.
void add_fused_hyper_connections(const Module& module, const char* block);
// It makes one stream of them for the final norm.
void add_hyper_head(const Module& root);

}  // namespace tensorferry
