#pragma once

#include "convert/options.h"
#include "identify/model_source.h"
#include "plan/delivery.h"

namespace tensorferry {

Output flat_output(const ConvertOptions& options, Notes& notes);
Output hf_output(ModelSource source, const ConvertOptions& options, Notes& notes);
Output maxtext_output(ModelSource source, const ConvertOptions& options, Notes& notes);
// The LoRA factors alone, as a PEFT adapter.
Output peft_output(ModelSource source, const ConvertOptions& options, Notes& notes);

}  // namespace tensorferry
