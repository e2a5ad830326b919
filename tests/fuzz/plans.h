#pragma once

#include "files.h"
#include "formats/checkpoint.h"

// Dry runs of conversions. Nothing is written but their sources.
namespace tensorferry::fuzz {

void plan_flat_copy(const Path& source, const Checkpoint& opened);

// A fuzzer would never change a model's settings and all its shapes to match. So the input has only
// config.json or MaxText's settings, and the tensors that they ask for are made as a sparse file.
void plan_hollow_model(const Files& files);

}  // namespace tensorferry::fuzz
