#pragma once

#include <span>

#include "plan/plan.h"

namespace tensorferry {

// Makes several outputs from one tensor of floats, a tile at a time.
class Computation {
 public:
  struct Result {
    DType dtype = DType::kFloat32;
    std::byte* data = nullptr;
  };

  virtual ~Computation() = default;
  // For each result, the elements of the input that make one of its own. The first has the input's
  // shape. A tile holds whole ones.
  virtual std::vector<Shape> cells() const = 0;
  // The input is bfloat16 or float32, and all tiles are in C order. Returns false if the input is
  // not finite.
  virtual bool run(const std::byte* input, DType dtype, const Shape& size,
                   std::span<const Result> results) const = 0;
};

// How many outputs are computed together from this one on. It is 0 for a later result.
inline size_t count_results(const Plan& plan, size_t output) {
  if (const auto& computation = plan.outputs[output].computation)
    return computation->cells().size();
  return plan.moves[output].empty() ? 0 : 1;
}

// The type in which an output's moves put it together.
DType moved_dtype(const Plan& plan, size_t output);

}  // namespace tensorferry
