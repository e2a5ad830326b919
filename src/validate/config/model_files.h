#pragma once

#include "validate/subject.h"

namespace tensorferry {

// The config check's part that MaxText's settings have no word for: stop ids, context length,
// unknown RoPE keys, tokenizer, chat template and remote code. Returns what a side does not say.
Strings compare_model_files(const Subject& subject, const Subject& reference, CheckResult& result);

}  // namespace tensorferry
