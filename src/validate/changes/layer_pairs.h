#pragma once

#include "compare/pair.h"
#include "validate/subject.h"

namespace tensorferry {

// Gives a layer and a role to tensors that were paired by name alone, such as LoRA factors. A stack
// that the subject's model describes becomes a pair for each of its layers.
std::vector<Pair> split_by_layer(std::vector<Pair> pairs, const Subject& subject);

}  // namespace tensorferry
