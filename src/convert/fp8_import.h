#pragma once

#include "convert/output.h"
#include "identify/model_source.h"
#include "plan/quantized_outputs.h"
#include "weight_tree/known_model.h"

namespace tensorferry {

// Whether the request has settings that only MaxText's FP8 models have.
bool asks_for_maxtext_fp8(const ModelRequest& request);

// Only --quantize may change a weight's values.
Fp8Codes fp8_codes_for(const ConvertOptions& options);

// MaxText builds no vision tower under the name of an FP8 preset, and under any other name one in
// FP8.
ConvertOptions without_tower_beside_fp8(ConvertOptions options, const ModelSource& source,
                                        Notes& notes);

// Gives a MaxText target the settings of the FP8 that it is to have, or of none.
void choose_fp8(Model& target, const WeightTree& source, const ConvertOptions& options);

// The weight_dtype that MaxText must be given, where its preset has another kind.
Overrides fp8_weight_dtype(const Model& model);

// Stores the kernels of a plan as the target's settings have them.
void import_as_fp8(const Model& target, const ConvertOptions& options, Plan& plan, Notes& notes);

}  // namespace tensorferry
