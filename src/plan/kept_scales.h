#pragma once

#include <map>
#include <optional>

#include "plan/plan.h"

namespace tensorferry {

// Finds the scales of outputs whose FP8 codes are moved as they are.
class KeptScales {
 public:
  // A lazy float32 tensor with the scale of each of the output's blocks. There is none if a move
  // takes anything but FP8 codes, or if one block would need two scales.
  std::optional<Tensor> of(const Plan& plan, size_t output, const Shape& block);

 private:
  // By the form of a move, whether it takes each block from within one. Experts all have the same.
  std::map<std::string, bool> keeps_blocks_;
};

}  // namespace tensorferry
