#pragma once

#include "convert/output.h"

namespace tensorferry {

// A PEFT adapter that is the source is merged only with --base and --to hf.
bool stays_peft_adapter(const ModelSource& source, const ConvertOptions& options);

// Such an adapter as one that MaxText restores, or else as it is.
Output adapter_output(ModelSource source, const ConvertOptions& options, Notes& notes);

}  // namespace tensorferry
