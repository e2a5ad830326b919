#pragma once

#include "compare/pair.h"
#include "validate/subject.h"

namespace tensorferry {

// Matches the weights of two checkpoints by role, and what is left by name. Whatever has no
// counterpart becomes a finding.
std::vector<Pair> pair_up(const Subject& subject, const Subject& reference, CheckResult& result);

// Tiles follow the Hugging Face side, whose rows are contiguous.
inline Tiling tiling_for(const Subject& subject) {
  return subject.tree().side == Side::kHf ? Tiling::kOutputOrder : Tiling::kSourceOrder;
}

}  // namespace tensorferry
