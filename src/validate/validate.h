#pragma once

#include "base/resources.h"
#include "report/finding.h"
#include "validate/forward/forward_options.h"
#include "validate/portion.h"
#include "weight_tree/known_model.h"

namespace tensorferry {

struct ValidateOptions {
  Path path;  // Without one, the blueprint is traced.
  Path reference;
  ModelRequest request;
  Strings checks;  // By default the first three, and all with a reference.
  std::optional<int64_t> devices;
  Resources resources;
  ForwardOptions forward;
  // Settings that hold only for the forward check.
  Overrides forward_overrides;
  Path measured;  // A file of what `measure` gave for the parts.
};

const Strings& check_names();

// Fills `report` check by check, so that it is of use even if bad input then throws.
void validate(const ValidateOptions& options, Report& report, Notes& notes);

// One machine's share of the work, as text.
std::string measure(const ValidateOptions& options, Portion portion, Notes& notes);

// The compare check alone, for any two checkpoints. Those that are no models are matched by name.
Report diff(const Path& first, const Path& second, const ModelRequest& request,
            const Resources& resources, Notes& notes);

}  // namespace tensorferry
