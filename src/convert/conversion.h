#pragma once

// This folder turns a checkpoint and the user's options into a plan. Each kind of output (Hugging
// Face, MaxText, PEFT or flat safetensors) has a file that says which tensors and companion files
// it needs. `Conversion` chooses among them, checks the destination and has the plan carried out.

#include <tensorferry/convert.h>

namespace tensorferry {

// What a conversion to Hugging Face would write, for a caller that reads it in memory.
Output plan_hf_view(ConvertOptions options, Notes& notes);

}  // namespace tensorferry
