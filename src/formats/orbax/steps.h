#pragma once

#include <map>
#include <optional>

#include "storage/file.h"

// The numbered steps of a run.
namespace tensorferry {

inline constexpr const char* kCheckpointsFolder = "checkpoints";

// "10" or "ckpt_000042", with or without the suffix of an unfinished save.
std::optional<int64_t> step_number(const Path& folder);
bool is_unfinished(const Path& folder);

// The folder within this one that a trainer keeps its steps under, if there is one.
std::optional<Path> folder_toward_steps(const Path& folder);
// Whether the path stands for a whole run, and not for one of its steps or trees.
bool is_run_root(const Path& path);

using Steps = std::map<int64_t, Path>;
// Of the run that `path` is, or is a step or a tree of.
Steps finished_steps(const Path& path);
// For people. The middle of a long list is left out.
std::string format_steps(const Steps& steps);

// Names the steps that the run has.
[[noreturn]] void fail_no_step(const Path& run, int64_t step);

// The folder of that step of the run at `path`, or `path` itself if no step is asked for.
Path path_of_step(const Path& path, std::optional<int64_t> step);

struct SavedStep {
  std::optional<int64_t> number;
  std::optional<double> time;  // When the save began, in seconds since 1970.
};
SavedStep saved_step_of(const Path& tree);

}  // namespace tensorferry
