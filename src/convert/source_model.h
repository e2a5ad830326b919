#pragma once

#include "convert/output.h"
#include "identify/identify.h"
#include "model_files/companion_files.h"

// What the Hugging Face and the MaxText output both need of their source.
namespace tensorferry {

// Identifies the source and refuses it unless every tensor is accounted for.
Identity checked_source(ModelSource source, const ConvertOptions& options, Side target,
                        Notes& notes);

// The model as an import or a rescan lays it out. `known` becomes the same in the source's layout.
Model maxtext_target(Identity& known, const ConvertOptions& options, Notes& notes);
// The arguments with which MaxText builds it, with `paths` last.
std::string load_arguments(const Model& model, bool is_identified, const Overrides& mesh,
                           const Overrides& paths);

void warn_of_assumptions(const Identity& identity, Notes& notes);

// The tokenizer and generation files that came with the source, or those of --tokenizer.
FileSet files_to_carry(const KnownModel& known, const ConvertOptions& options);

void describe_source(const KnownModel& known, const ConvertOptions& options, Output& output);

}  // namespace tensorferry
