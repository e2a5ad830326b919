#pragma once

#include "convert/output.h"
#include "identify/identify.h"
#include "model_files/companion_files.h"

// What the Hugging Face and the MaxText output both need of their source.
namespace tensorferry {

// Identifies the source and refuses it unless every tensor is accounted for.
Identity checked_source(ModelSource source, const ConvertOptions& options, Side target,
                        Notes& notes);

void warn_of_assumptions(const Identity& identity, Notes& notes);

// The tokenizer and generation files that came with the source, or those of --tokenizer.
FileSet files_to_carry(const KnownModel& known, const ConvertOptions& options);

void describe_source(const KnownModel& known, const ConvertOptions& options, Output& output);

}  // namespace tensorferry
