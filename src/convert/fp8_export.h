#pragma once

#include "base/json.h"
#include "convert/output.h"
#include "identify/identify.h"

namespace tensorferry {

// The scheme that a Hugging Face output gets: the one that is asked for, or under a weight_dtype of
// FP8 the source's own.
std::optional<Fp8Scheme> exported_scheme(const Identity& known, const ConvertOptions& options,
                                         Notes& notes);

// Stores the kernels of a plan for `target` in FP8, and returns the quantization_config.
// `stored_name` gives an output's name from the family's.
Json export_as_fp8(const Model& target, Fp8Scheme scheme, const ConvertOptions& options,
                   const std::function<std::string(const std::string&)>& stored_name, Plan& plan,
                   Notes& notes);

}  // namespace tensorferry
