#pragma once

#include <optional>

#include "plan/plan.h"

namespace tensorferry {

// How one output is stored in FP8.
struct Fp8Form {
  Shape block;  // The elements that share a scale, for each axis.
  std::string scales_name;
  DType scales_dtype = DType::kFloat32;
};

// What may be done to an output.
enum class Fp8Codes : uint8_t {
  kKeptOnly,    // Its source's codes and scales are moved, or else it is refused.
  kKeptOrMade,  // It is quantised if they cannot be.
  kMadeOnly,
};

// Turns each output that has a form into FP8 codes, and puts their scales after it. Tiles are not
// yet chosen.
void store_as_fp8(Plan& plan, const std::function<std::optional<Fp8Form>(size_t output)>& form_of,
                  Fp8Codes codes, Notes& notes);

// A scale that is not finite spoils a whole block, so such weights are refused as they are read.
void require_finite_dequantizing(Plan& plan);

}  // namespace tensorferry
