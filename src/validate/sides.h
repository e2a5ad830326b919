#pragma once

#include "validate/adapters.h"
#include "validate/validate.h"

namespace tensorferry {

// A checkpoint under examination, and the one that it should equal.
struct Sides {
  Subject subject;
  std::optional<Subject> reference;
  Adapters adapters;

  Sides merged() const {
    return {adapters.merged_subject(subject),
            reference ? std::optional(adapters.merged_reference(*reference)) : std::nullopt};
  }
};

// --step goes with the first of two paths that is a run.
std::pair<Path, Path> paths_at_step(const Path& first, const Path& second,
                                    std::optional<int64_t> step);

// Every leaf under its stored name, as no model.
Subject plain_subject(Checkpoint checkpoint);

// `reference` may be empty.
Sides examine_paths(const Path& path, const Path& reference, const ModelRequest& request,
                    Notes& notes);

// The same for `validate`, which refuses a reference of another architecture.
Sides open_sides(const ValidateOptions& options, const ModelRequest& request, Notes& notes);

// Adds an `assumed-settings` warning for each side to the check that rests on them most.
void warn_of_assumed_settings(const Sides& sides, Report& report);

}  // namespace tensorferry
